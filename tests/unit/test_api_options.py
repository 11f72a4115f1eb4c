"""The keywords of `preflight.run`."""

from dataclasses import fields

import pytest

from preflight import InputError
from preflight.api import _INTERNAL, options_from_keywords
from preflight.options import Options

SWITCHES = [field.name for field in fields(Options) if isinstance(field.default, bool) and field.name not in _INTERNAL]


def test_a_path_is_taken_as_text_and_none_as_the_default(tmp_path):
    (key := tmp_path / "key").touch()
    assert options_from_keywords({"identity": [key], "python": key}) == Options(identity=[str(key)], python=str(key))
    assert options_from_keywords({"framework": "ray"}) == Options(framework=["ray"])
    assert options_from_keywords({"identity": None, "env": None, "all_pairs": None}) == Options()


@pytest.mark.parametrize("name", SWITCHES)
@pytest.mark.parametrize("word", ["false", "no", "0", ""])
def test_a_switch_refuses_text(name, word):
    with pytest.raises(InputError, match=f"{name.replace('_', '-')}.*bool"):
        options_from_keywords({name: word})
