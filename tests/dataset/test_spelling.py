"""An id that is spelt both as 1 and as 1.0."""

import pandas as pd
import pytest

pytestmark = pytest.mark.cluster


def test_even_one_such_id_is_asked_about_and_either_answer_is_followed(cli, tmp_path):
    users = ["1", "1.0", "2", "3"]
    pd.DataFrame({"user": users, "item": list("abab"), "rating": [1, 2, 3, 4]}).to_csv(tmp_path / "r.csv", index=False)
    command = "train", "bias", "--ratings", tmp_path / "r.csv", "--dry-run"
    assert "ratings.whole_ids=true" in cli.refused(*command)
    assert "by 3 users" in cli(*command, "--set", "ratings.whole_ids=true").out
    assert "by 4 users" in cli(*command, "--set", "ratings.whole_ids=false").out
