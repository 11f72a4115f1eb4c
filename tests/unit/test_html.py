"""The HTML report, as headless Chromium shows it."""

import itertools
import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from preflight.model.report import CHECKS, Check, Collective, Pair, RdmaPair, Transfer
from preflight.render.html import render_html
from preflight.render.shell import drain_lines, paste_lines
from support.sample_reports import (
    MARKUP,
    bare,
    healthy,
    saying,
    with_blocked_node,
    with_checks,
    with_network,
    with_transfers_from,
)

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --window-size=1400,1000 --remote-debugging-pipe"


class Browser:
    """One tab, driven through the DevTools protocol on Chromium's pipes."""

    def __init__(self, program, folder):
        command = [program, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")
            if shutil.which("unshare") and subprocess.run(["unshare", "-n", "true"]).returncode == 0:
                command = ["unshare", "-n", *command]
        # Chromium reads descriptor 3 and writes descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command, "about:blank"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.folder, self.ids, self.unread, self.events, self.session = folder, itertools.count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Network.enable")

    def receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium has exited"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != request["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, report):
        path = self.folder / f"{next(self.ids)}.html"
        path.write_text(render_html(report), encoding="utf-8")
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not (self.seen("Page.loadEventFired") and self.value("location.href") == path.as_uri()):
            self.receive()
        self.value("new Promise(done => document.readyState == 'complete' ? done() : addEventListener('load', done))")

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="e.innerText"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def table(self, selector):
        return self.each(f"{selector} tr", "[...e.cells].map(cell => cell.innerText)")

    def heat_map(self, position):
        """The figure in each cell, by the labels of its row and column."""
        head, *rows = self.table(f"figure:nth-of-type({position})")
        return {(row[0], label): text for row in rows for label, text in zip(head[1:], row[1:], strict=True)}

    def close(self):
        try:
            self.process.communicate(timeout=20)  # it exits when its pipe closes
        finally:
            self.process.kill()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


def test_the_verdict_the_fix_and_what_to_paste_come_first(browser):
    report = with_blocked_node(healthy(), "gpu3")
    browser.open(report)
    assert browser.each("h1") == ["✕ FAIL"]
    assert browser.each("section", "e.id")[:4] == ["drain", "findings", "recommendation", "checks"]
    assert browser.each(".paste") == [*drain_lines(report), "ip link show", "\n".join(paste_lines(report))]
    assert "Verified by an NCCL all_reduce" in browser.each("#recommendation")[0]
    assert "Leave out gpu3" in browser.each("#recommendation")[0]


def test_the_cluster_and_each_finding_s_nodes_are_named_and_long_evidence_expands(browser):
    report = replace(with_blocked_node(healthy(), "gpu3"), name="Research A")
    finding = replace(report.findings[0], all_evidence=[f"line {number}" for number in range(30)])
    browser.open(replace(report, findings=[finding]))
    assert "Research A" in browser.each("header")[0]
    assert "gpu3: Connections are blocked" in browser.each("h3")[0]
    assert sum(browser.each(".finding li", "e.checkVisibility()")) == 4
    browser.each(".more > summary", "e.click()")
    assert sum(browser.each(".finding li", "e.checkVisibility()")) == 30


@pytest.mark.parametrize("others", [[0.077] * 5, [0.383] * 5, [10.0] * 5])
def test_a_slow_figure_never_has_the_shade_of_a_fast_one_and_groups_stand_together(browser, others):
    ends = itertools.permutations(["gpu1", "gpu2", "gpu3", "gpu4"], 2)
    transfers = [Transfer(*pair, gbps) for pair, gbps in zip(ends, [0.077, 0.383, *others], strict=False)]
    browser.open(with_network(healthy(), transfers=transfers, groups=[["gpu1", "gpu3"], ["gpu2", "gpu4"]]))
    shades = dict(browser.each("figure:nth-of-type(3) td[title]", "[e.title.split(':')[0], e.className]"))
    assert shades["gpu1 → gpu2"] > shades["gpu1 → gpu3"]
    assert browser.table("figure:nth-of-type(3)")[0][1:] == ["gpu1", "gpu3", "gpu2", "gpu4"]


def test_each_rdma_rail_has_a_map(browser):
    pairs = [
        RdmaPair("gpu1", "mlx5_0", "gpu2", "mlx5_0", "pass", "a"),
        RdmaPair("gpu1", "mlx5_1", "gpu2", "mlx5_1", "fail", "b"),
    ]
    browser.open(replace(healthy(), rdma_pairs=pairs))
    assert browser.each("#rdma summary b") == ["a", "b"]
    assert browser.each("#rdma td.s4", "e.title") == ["gpu1 → gpu2: mlx5_1 to mlx5_1 failed"]


def test_the_page_fetches_nothing(browser):
    browser.open(healthy())
    requests = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert requests == [browser.value("location.href")]


def test_like_nodes_share_a_row_and_states_read_without_colour(browser):
    report = with_checks(with_blocked_node(healthy(), "gpu3"), "gpu3", "warn", "host")
    browser.open(with_checks(report, "gpu3", "skipped", "all_reduce", detail="left out"))
    head, bad, good = browser.table("#checks")
    assert head == ["node", *CHECKS]
    assert good[0] == "gpu[1-2,4] 3 nodes"
    cells = dict(zip(head, bad, strict=True))
    assert [cells[column] for column in ("node", "ssh", "host", "in")] == ["gpu3", "✓ ok", "! warn", "✕ 0/3"]
    assert cells["all_reduce"].endswith(" left out")


def test_a_check_that_ran_nowhere_has_a_reason_and_no_column(browser):
    browser.open(with_checks(healthy(1), "gpu1", "skipped", "rdma", detail="no RDMA"))
    assert "rdma" not in browser.table("#checks")[0]
    assert "Skipped: rdma (no RDMA)." in browser.each("#checks")[0]


def test_maps_tell_passed_failed_and_unprobed_pairs_apart(browser):
    browser.open(with_blocked_node(healthy(4, 1), "gpu3"))
    reach, latency, throughput = (browser.heat_map(position) for position in (1, 2, 3))
    assert [reach["gpu1", "gpu2"], reach["gpu2", "gpu3"], reach["gpu2", "gpu1"]] == ["✓", "✕", ""]
    assert [latency["gpu1", "gpu2"], latency["gpu2", "gpu3"], throughput["gpu1", "gpu2"]] == ["0.20", "", "24"]
    assert browser.each("td.s4", "e.title") == ["gpu2 → gpu3: dropped"]


def test_throughput_shows_the_best_try_and_where_the_cpu_limited_it(browser):
    tries = [Transfer("gpu1", "gpu2", 0.9), Transfer("gpu1", "gpu2", 0.1), Transfer("gpu2", "gpu1", 0.8, 0, 0, True)]
    browser.open(with_network(healthy(2, 1), transfers=tries))
    throughput = browser.heat_map(3)
    assert [throughput["gpu1", "gpu2"], throughput["gpu2", "gpu1"]] == ["900", "≥800"]
    assert "Mb/s" in browser.each("h4")[2]
    assert "limited by the CPU" in browser.each("figcaption")[2]


def test_single_bad_nodes_stay_visible_among_1024(browser):
    report = with_transfers_from(with_blocked_node(healthy(1024, 4), "gpu777"), "gpu300", gbps=2.0)
    browser.open(report)
    assert [row[0] for row in browser.table("#checks")[1:]] == ["gpu777", "gpu[1-776,778-1024] 1,023 nodes"]
    assert {target for (_, target), text in browser.heat_map(1).items() if text == "✕"} == {"gpu777"}
    assert {source for (source, _), text in browser.heat_map(3).items() if text == "2.0"} == {"gpu300"}
    assert min(browser.each("td.s4", "Math.min(e.offsetWidth, e.offsetHeight)")) >= 16
    assert max(browser.each(".scroll", "e.scrollWidth - e.clientWidth")) == 0
    assert browser.value("document.body.scrollHeight") < 5000
    assert sum(browser.each(".node > summary", "e.checkVisibility()")) == 1
    assert len(browser.each(".node", "1")) == 1024


def test_one_bad_link_in_a_large_cluster_names_both_ends(browser):
    report = healthy(100)
    browser.open(with_network(report, pairs=[*report.networks[0].pairs, Pair("gpu10", "gpu90", "refused")]))
    assert [ends for ends, text in browser.heat_map(1).items() if text == "✕"] == [("gpu10", "gpu90")]


def test_a_partition_shows_as_blocks(browser):
    numbers = range(1, 65)
    pairs = [Pair(f"gpu{a}", f"gpu{b}", "ok" if (a > 32) == (b > 32) else "no-route") for a in numbers for b in numbers]
    browser.open(with_network(healthy(64), pairs=pairs))
    assert list(browser.heat_map(1).values())[:32] == ["✓"] * 16 + ["✕"] * 16


def test_details_that_differ_on_every_node_do_not_unfold_the_matrix(browser):
    report = healthy(50)
    browser.open(replace(report, nodes=[replace(n, checks={"ssh": Check("pass", n.name)}) for n in report.nodes]))
    assert browser.table("#checks")[1:] == [["gpu[1-50] 50 nodes", "✓ gpu1 and 49 more"]]


def test_a_failed_rank_stands_apart_and_many_like_collectives_fold(browser):
    report = healthy(20)
    ranks = [replace(r, status="fail", detail="hung") if r.rank == 5 else r for r in report.collectives[0].ranks]
    alone = [Collective("nccl", "pass", 2, "alone", "", [f"gpu{n}"], 1, 200 - n) for n in range(1, 21)]
    browser.open(replace(report, collectives=[replace(report.collectives[0], status="fail", ranks=ranks), *alone]))
    assert browser.table("#collectives")[1:] == [
        ["✕ fail", "5", "gpu3", "1", "eth0", "Socket", "hung"],
        ["✓ pass", "0-4, 6-39", "gpu[1-20]", "0-1", "eth0", "Socket", ""],
    ]
    _, folded = browser.each("#collectives > details > summary")
    assert "20 attempts, bus bandwidth from 180.00 GB/s on gpu20" in folded


def test_a_node_opens_to_its_versions_settings_and_facts(browser):
    report = healthy(1, 0)
    facts = {"routes": [{"via": "10.0.0.254", "note": "x" * 100}], "items": {}}
    browser.open(replace(report, nodes=[replace(report.nodes[0], facts=facts)]))
    browser.each(".node > summary", "e.click()")
    (text,) = browser.each(".node")
    for expected in ("2.21.5", "NCCL_DEBUG\tWARN\t/etc/nccl.conf", "routes:\n  -\n    via: 10.0.0.254", "items: {}"):
        assert expected in text


def test_text_from_nodes_stays_text(browser):
    shape = "[e.tagName, ...e.getAttributeNames()]"
    browser.open(saying("plain"))
    plain = browser.each("*", shape)
    browser.open(saying(MARKUP))
    assert browser.each("*", shape) == plain
    assert browser.each(".finding .evidence li") == [MARKUP]
    assert MARKUP in browser.value("document.title")


def test_a_report_with_nothing_in_it_has_no_empty_sections(browser):
    browser.open(bare())
    assert browser.each("h1, section") == ["✓ PASS"]
