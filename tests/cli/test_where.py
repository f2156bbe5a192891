"""`--where` compares an item's columns in the types that training gave them."""

import pandas as pd
import pytest

from tests.support import read

pytestmark = pytest.mark.cluster

ITEMS = """item_id,price,released,seen,until,version,country,valid_to
a,"$1,299.00",03/15/2024,2026-08-03 10:00:00,9999-12-31,1.1,NA,
b,$3.50,12/01/2022,2026-08-04 00:00:00,2020-01-01,1.10,DE,
b,$900.00,12/01/2022,2026-08-04 00:00:00,2020-01-01,1.10,DE,2024-01-01
c,#N/A,01/02/2023,2026-08-02 23:00:00,2021-01-01,2.1,FR,
d,$20,,2026-09-01 08:00:00,9999-12-31,1.2,,
"""


@pytest.fixture(scope="module")
def listed(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    (folder / "items.csv").write_text(ITEMS)
    pd.DataFrame({"user_id": [*"uuuvvv"], "item_id": [*"abcbcd"]}).to_csv(folder / "events.csv", index=False)
    tables = ["--events", folder / "events.csv", "--items", folder / "items.csv"]
    cli("train", "trending", *tables, "--set", "validation=0", "--output", folder / "model")

    def run(condition, *flags, how=cli):
        output = ["--output", folder / "lists", "--overwrite", "--force"]
        said = how("recommend", "--model", folder / "model", "--include-seen", "--where", condition, *flags, *output)
        return "".join(sorted(set(read(folder / "lists")["item_id"]))) if how is cli else said

    return run


@pytest.mark.parametrize(
    ("condition", "items"),
    [
        ("price < 800 and ValidTo is null", "bd"),
        ("released < '2023-06-01' and country != 'released < 1'", "bc"),
        ("seen <= '2026-08-03'", "ac"),
        ("seen between '2026-08-03' and '2026-08-03 09:00:00' or version = '1.10'", "b"),
        ("until > current_date() and version < 2 and (country = 'NA' or country is null)", "ad"),
    ],
)
def test_a_condition_compares_what_the_cells_mean(listed, condition, items):
    assert listed(condition) == items


def test_late_items_are_read_in_their_own_spelling_and_with_their_fields(listed, cli, tmp_path):
    (tmp_path / "late.csv").write_text("item_id;price;weight;size\na;12,50 €;1,251;big\nb;1.299 €;3;7\n")
    late = ["--items", tmp_path / "late.csv"]
    assert listed("price < 800", *late) == "ad"
    assert "items.decimal=point" in listed("weight > 5", *late, how=cli.refused)
    assert listed("weight > 5", *late, "--set", "items.decimal=point") == "a"
    assert "items.attributes.size=number" in listed("size > 5", *late, how=cli.refused)
    assert listed("size > 5", *late, "--set", "items.attributes.size=number") == "b"
    assert "holds numbers" in listed("price < '2024-01-01'", how=cli.refused)
    labels = [{"topic": b"tea"}, {"topic": b"\xff\xfe"}]
    pd.DataFrame({"item_id": ["a", "b"], "labels": labels}).to_parquet(tmp_path / "nested")
    assert listed("labels.topic = 'tea'", "--items", tmp_path / "nested") == "a"
