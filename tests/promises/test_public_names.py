"""Whatever a release offered stays. Add names to public_names.json, and never take one out."""

import json
from pathlib import Path

from tests.promises.surface import declared_names, written_names

PROMISED = json.loads((Path(__file__).parent / "public_names.json").read_text())


def test_no_public_name_has_gone(cli, served, shop, tmp_path):
    offered = declared_names() | written_names(cli, served, shop, tmp_path)
    gone = {place: set(names) - set(offered.get(place, ())) for place, names in PROMISED.items()}
    assert {place: names for place, names in gone.items() if names} == {}
