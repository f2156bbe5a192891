"""A Python list holds ids or tables, and never some of each."""

from pathlib import Path

import pandas as pd
import pytest

from sparkcf.errors import InputError
from sparkcf.io.id_lists import holds_tables, require_no_table


@pytest.mark.parametrize(
    ("values", "known", "are_tables"),
    [
        (["a/b", "a/c"], ["1"], True),
        (["a/mistyped"], ["1"], True),
        (["table:recalls", "s3a://bucket/recalls", Path("x"), pd.DataFrame()], ["1"], True),
        (["1", "2", "coming", "", "."], ["1"], False),
        (["shoes/1", "shoes/2"], ["shoes/1"], False),
        (["/p/1", "https://shop.example/p/2"], ["/p/1"], False),
        ([], ["1"], False),
    ],
)
def test_a_string_is_an_id_unless_it_is_unknown_and_like_a_path(values, known, are_tables, spark):
    assert holds_tables(spark, values, "deny", known) == are_tables


def test_a_path_that_exists_is_a_table_even_among_ids_that_look_like_paths(spark, tmp_path):
    assert holds_tables(spark, [str(tmp_path)], "deny", ["/p/1"])
    with pytest.raises(InputError, match="takes one table"):
        require_no_table(spark, [str(tmp_path)], "for_users")


@pytest.mark.parametrize("values", [["recalls.csv", "1"], [Path("recalls"), 2]])
def test_tables_beside_ids_are_refused(values, spark):
    with pytest.raises(InputError, match="mixes tables"):
        holds_tables(spark, values, "deny", ["1"])
