"""What every rule in `RULES` must do. A rule is tried with the example in its declaration."""

import pytest

import sparkcf
from sparkcf.cli.flags import spelt
from sparkcf.scoring.rules import RULES
from tests.support import read, saved


@pytest.mark.parametrize("name", RULES)
def test_a_rule_is_a_flag_and_a_keyword_that_changes_lists_and_leaves_them_whole(name, cli, served, tmp_path):
    text = RULES[name].example.replace("items.parquet", str(saved(tmp_path / "some", item_id=range(0, 150, 2))))
    cli("recommend", "--model", served("bias"), "--top-k", 2, spelt(name), text, "--output", tmp_path / "out")
    lists, model = read(tmp_path / "out"), sparkcf.load(served("bias"))
    ruled, plain = (
        model.recommend(2, **rule).toPandas().sort_values(["user_id", "rank"], ignore_index=True)
        for rule in ({name: RULES[name].parse([[text]])}, {})
    )
    assert lists.equals(ruled) and not lists.equals(plain)
    assert lists["rank"].tolist() == plain["rank"].tolist()
