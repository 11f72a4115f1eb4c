"""A job's output on its way from the nodes to the screen."""

from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.launch.relay import Excerpt, Labeller, Stream

PIECES = st.lists(st.lists(st.sampled_from([b"a", b"\xff", b"\n", b"\r"]), min_size=1).map(b"".join))


def shown(*pieces):
    """What one file gets for pieces of (node, data), where no data is a pause."""
    labeller, streams = Labeller(), {node: Stream(node, 1) for node, _ in pieces}
    texts = ((streams[node], streams[node].feed(data)) for node, data in [*pieces, *((n, b"") for n in streams)])
    return b"".join(labeller.label(stream, text) for stream, text in texts if text) + labeller.end_line()


@settings(derandomize=True, deadline=None)
@given(PIECES)
def test_every_byte_comes_and_every_row_is_labelled_however_they_are_cut(pieces):
    output, written = shown(*(("n1", piece) for piece in pieces)), b"".join(pieces)
    assert output.replace(b"n1: ", b"") == written + b"\n" * (written[-1:] not in b"\n")
    assert all(row.startswith(b"n1: ") for row in output.splitlines() if row)


def test_lines_of_two_nodes_are_not_mixed():
    assert shown(("n1", b"a"), ("n2", b"x\ny"), ("n1", b"b\n\n"), ("n2", b"z")) == b"n2: x\nn1: ab\nn1: \nn2: yz\n"


def test_a_line_goes_on_after_a_pause():
    assert shown(("n1", b"loading..."), ("n1", b""), ("n1", b" done\n")) == b"n1: loading... done\n"


def test_progress_bars_stay_on_one_line_until_a_line_comes():
    bars = [("n1", b"\r10%"), ("n1", b""), ("n2", b"\r15%"), ("n1", b"\r20%"), ("n2", b"saved\n"), ("n1", b"\n")]
    assert shown(*bars) == b"\rn1: 10%\rn2: 15%\rn1: 20%\nn2: saved\n"


def test_a_line_without_end_is_not_held_back_for_ever():
    stream = Stream("n1", 1)
    assert sum(len(stream.feed(b"x" * 10_000)) for _ in range(100)) > 900_000


def test_an_excerpt_keeps_the_start_and_the_end_in_whole_lines():
    excerpt = Excerpt(200)
    for number in range(1000):
        excerpt.add(b"n1: line %d\n" % number)
    lines = excerpt.lines
    assert (lines[0], lines[-1]) == ("n1: line 0", "n1: line 999")
    assert len("\n".join(excerpt.lines)) <= 200 and all(line.startswith("n1: line ") for line in lines)
    excerpt.add(b"x" * 5000 + b"\n")
    assert len("\n".join(excerpt.lines)) <= 200
