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
    (tmp_path / "old.csv").write_text("item_id,price,bis\na,5,2024-01-01\na,6,\nb,900,\n")
    old = ["--items", tmp_path / "old.csv"]
    assert "items.where" in listed("price < 800", *old, how=cli.refused)
    assert listed("price = 6", *old, "--set", "items.where=bis IS NULL") == "a"
    history = "a,5,,31.01.2024\na,6,,0000-00-00\nb,6,,31/12/2099\nb,7,2100-01-01,\nc,6,,2020-01-01\nc,8,,1900-01-01\n"
    (tmp_path / "old.csv").write_text("item_id,price,valid_from,valid_to\n" + history)
    assert listed("price = 6", *old) == "ab"
    (tmp_path / "old.csv").write_text("item_id,due\na,01/16/2023\nb,TBD\nc,01/16/2024\n")
    assert "items.attributes.due=date" in listed("due < '2023-06-01'", *old, how=cli.refused)
    assert listed("due < '2023-06-01'", *old, "--set", "items.attributes.due=date") == "a"
    labels = [{"topic": b"tea"}, {"topic": b"\xff\xfe"}]
    pd.DataFrame({"item_id": ["a", "b"], "labels": labels}).to_parquet(tmp_path / "nested")
    assert listed("labels.topic = 'tea'", "--items", tmp_path / "nested") == "a"


@pytest.mark.parametrize(
    ("table", "condition", "cause"),
    [
        ("sku,quantity\na,5\na,0\nb,3\n", None, "disagree"),
        ("sku,discontinued_at\na,2024-01-01\nb,\n", None, "discontinued_at IS NULL"),
        ("sku,stock_by_size\na,0\nb,3\n", None, "may say which rows hold"),
        ("sku,valid_to\na,16/01/2023\n", "valid_to >= '2023-06-01'", "holds the text"),
        ("sku,Handle,Status\na,x,active\nb,x,\n", "Status = 'active'", "blank on some rows"),
    ],
)
def test_a_stock_table_that_could_be_misread_is_refused(listed, cli, table, condition, cause, tmp_path):
    (tmp_path / "stock.csv").write_text(table)
    options = ["--set", "allow.id=sku", *(["--set", f"allow.where={condition}"] if condition else [])]
    assert cause in listed("true", "--allow", tmp_path / "stock.csv", *options, how=cli.refused)


def test_a_rules_option_id_names_its_items(listed, tmp_path):
    (tmp_path / "deny.csv").write_text("code\na\nb\n")
    assert listed("true", "--deny", tmp_path / "deny.csv", "--set", "deny.id=code") == "cd"


def test_the_option_renamed_applies_to_the_given_items_alone(listed, tmp_path):
    (tmp_path / "a.csv").write_text("item_id,cost\na,5\n")
    (tmp_path / "b.csv").write_text("item_id,unit_cost\nb,6\nc,900\n")
    assert listed("cost < 800", "--items", tmp_path, "--set", "items.renamed.unit_cost=cost") == "ab"
