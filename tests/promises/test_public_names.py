"""The names that a release's manual shows stay. They are in public_names.json."""

import json
from pathlib import Path

import pytest

from tests.promises.surface import declared_names, written_names

PROMISED = json.loads((Path(__file__).parent / "public_names.json").read_text())


def gone(offered):
    shared = {f"settings of {model}": offered["settings of every model"] for model in offered["models"]}
    lacking = {
        place: set(PROMISED.get(place, ())) - {*names, *shared.get(place, ())} for place, names in offered.items()
    }
    return {place: names for place, names in lacking.items() if names}


def test_no_declared_name_has_gone():
    assert gone(declared_names()) == {}


@pytest.mark.cluster
def test_no_public_name_has_gone(cli, served, shop, tmp_path):
    offered = declared_names() | written_names(cli, served, shop, tmp_path)
    assert gone(dict.fromkeys(PROMISED, ()) | offered) == {}
