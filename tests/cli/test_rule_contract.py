"""What every rule in `RULES` must do. A rule is tried with the example in its declaration."""

import pytest

import sparkcf
from sparkcf.cli.flags import spelt
from sparkcf.scoring.rules import RULES
from tests.support import read, saved

TABLES = {
    "items.parquet": {"item_id": range(0, 150, 2)},
    "boosts.parquet": {"item_id": [3], "boost": [100]},
    "pins.parquet": {"item_id": [3], "rank": [1]},
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule_is_a_flag_and_a_keyword_that_changes_lists_and_leaves_them_whole(name, cli, served, tmp_path):
    text = RULES[name].example
    text = str(saved(tmp_path / text, **TABLES[text])) if text in TABLES else text
    flags = ["--top-k", 5, "--include-seen", spelt(name), text]
    cli("recommend", "--model", served("bias"), *flags, "--output", tmp_path / "out")
    lists, model = read(tmp_path / "out"), sparkcf.load(served("bias"))
    ruled, plain = (
        model.recommend(5, include_seen=True, **rule).toPandas().sort_values(["user_id", "rank"], ignore_index=True)
        for rule in ({name: RULES[name].parse([[text]])}, {})
    )
    assert lists.equals(ruled) and not lists.equals(plain)
    assert lists["rank"].tolist() == plain["rank"].tolist()
