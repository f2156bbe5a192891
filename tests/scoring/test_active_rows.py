"""Which rows of a rule's table hold, by its quantities, flags and statuses."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.io.cell_readings import Reading, number, reading
from sparkcf.scoring.rules.active_rows.names import Meaning, meaning_of

ITEMS = [f"A{each:02}" for each in range(24)]
STORES = ["Leeds", "Leeds, North", "York"]
EVEN, ODD = set(ITEMS[::2]), set(ITEMS[1::2])


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        (Meaning.STOCK, ["Quantity", "qty_on_hand", "Variant Inventory Qty", "g:availability", "inStock", "Bestand"]),
        (Meaning.ACTIVE, ["is_active", "Published"]),
        (Meaning.UNAVAILABLE, ["Sold out", "is_discontinued", "out_of_stock"]),
        (Meaning.BARRED, ["recalled", "is_blocked"]),
        (Meaning.STATUS, ["status", "status_id", "safety_stock"]),
        (Meaning.PERIOD, ["dbt_valid_to", "ends_at", "Start date"]),
        (Meaning.DESCRIPTION, ["sale_price", "Title", "reason", "updated_at"]),
        (Meaning.UNKNOWN, ["reserved_quantity", "not_in_use", "Vorrat"]),
    ],
)
def test_a_name_is_plain_only_if_all_its_words_are(meaning, names):
    assert {name: meaning_of(name) for name in names} == dict.fromkeys(names, meaning)


@pytest.mark.cluster
def test_a_cell_reads_alike_however_it_is_spelt(spark):
    numbers = {"0.0": 0, "0,00": 0, "0E-10": 0, " 7 ": 7, "1,200": 1200, "1 200": 1200, "1.200,5": 1200.5, "0,5": 0.5}
    numbers |= {"-3": -3, "\u22123": -3, "3-": -3, "(3)": -3, "10+": 10, ">10": 10, "5 pcs": 5, "\uff10": 0, "'0": 0}
    by_sign = {1: Reading.SOME, 0: Reading.ZERO, -1: Reading.BELOW_ZERO}
    expected = {text: by_sign[np.sign(value)] for text, value in numbers.items()}
    expected |= {"TRUE": Reading.YES, "Nein": Reading.NO, "#N/A": Reading.BLANK, None: Reading.BLANK}
    expected |= {"https://schema.org/InStock": Reading.ON_SALE, "out_of_stock": Reading.OFF_SALE}
    expected |= {"preorder": Reading.OTHER, "2024-01-31": Reading.OTHER}
    frame = spark.createDataFrame([(text,) for text in expected], "text string")
    rows = frame.select("text", reading(frame.schema["text"]), number(frame["text"])).collect()
    assert {row[0]: row[1] for row in rows} == expected
    assert {row[0]: row[2] for row in rows if row[2] is not None} == numbers


@pytest.fixture(scope="module")
def model(spark):
    events = pd.DataFrame({"user_id": [f"u{row % 3}" for row in range(24)], "item_id": ITEMS})
    users = pd.DataFrame({"user_id": ["u0", "u1", "u2"], "store": STORES, "enabled": [True, True, False]})
    items = pd.DataFrame({"item_id": ITEMS, "organic": [True, False] * 12})
    return sparkcf.train("trending", events=events, users=users, items=items, validation=0)


def table(items=ITEMS, **columns):
    """Each column's values are repeated down the rows."""
    cells = {name: [values[row % len(values)] for row in range(len(items))] for name, values in columns.items()}
    return pd.DataFrame({"item_id": items, **cells})


def listed(model, top_k=24, **keywords):
    lists = model.recommend(top_k, include_seen=True, **keywords).toPandas()
    return {user: set(rows["item_id"]) for user, rows in lists.groupby("user_id")}


def remedies(model, role, rule):
    """The options that the refusal offers, as values of the keyword `tables`."""
    with pytest.raises(sparkcf.InputError, match="may say which rows hold") as refusal:
        model.recommend(**{role: rule})
    options = [shlex.split(each)[0] for each in re.findall(r"--set ('[^']+'|[^\s)]+)", str(refusal.value))]
    pairs = [option.removeprefix(f"{role}.").split("=", 1) for option in options]
    return {name: {role: {name: value}} for name, value in pairs}


@pytest.mark.cluster
@pytest.mark.parametrize(
    "columns",
    [
        {"quantity": ["1,200", "0.0", "3", "-2"], "price": [0, 5]},
        {"on_hand": [1, 0, 1, 1], "sold_out": [False, False, False, True]},
        {"Lage": ["in stock", "out_of_stock"]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_an_allow_table_is_obeyed_where_its_meaning_is_plain(columns, model):
    assert listed(model, allow=table(**columns))["u0"] == EVEN


@pytest.mark.cluster
@pytest.mark.parametrize(
    "columns",
    [
        {"Vorrat (Stk.)": ["1,200", "0.0"]},
        {"quantity": [4, None]},
        {"sold_out": [0, -1]},
        {"vrij": ["ja", "nee"]},
        {"availability": ["in stock", "preorder"]},
        {"enabled": [True, False]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_doubtful_column_is_refused_with_a_condition_that_works(columns, model):
    offered = remedies(model, "allow", table(**columns))
    assert listed(model, allow=table(**columns), tables=offered["where"]) == dict.fromkeys(["u0", "u1", "u2"], EVEN)


@pytest.mark.cluster
def test_of_two_unknown_words_neither_is_suggested(model):
    rule = table(stav=["skladem", "vyprodáno"])
    condition = remedies(model, "allow", rule)["where"]["allow"]["where"].replace("THE VALUE OF THOSE ROWS", "{}")
    assert "{}" in condition
    assert listed(model, allow=rule, tables={"allow": {"where": condition.format("skladem")}})["u0"] == EVEN


@pytest.mark.cluster
def test_a_key_column_that_one_file_calls_by_another_name_is_refused(model, tmp_path):
    table(store=STORES[:1]).to_csv(tmp_path / "a.csv", index=False)
    table(shop=STORES[1:2]).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(sparkcf.InputError, match=r"deny\.renamed\.shop=store"):
        listed(model, deny=str(tmp_path))


@pytest.mark.cluster
def test_ignoring_the_doubtful_columns_keeps_every_row(model):
    rule = table(vegan=[True, False], Vorrat=[0, 1, 2], quantity=[1, 2], title=["a", "b"])
    assert listed(model, allow=rule, tables=remedies(model, "allow", rule)["ignore"])["u0"] == set(ITEMS)


@pytest.mark.cluster
def test_each_condition_is_for_the_tables_that_have_its_columns(model):
    rules = [table(Vorrat=["1,200", "3"]), table(Lage=["a;b"] * 4 + ["c"] * 20), table(ITEMS[1:])]
    where = "Vorrat > 5; lage = 'a;b'"
    assert listed(model, allow=rules, tables={"allow": {"where": where}})["u0"] == {"A02"}


@pytest.mark.cluster
def test_a_store_or_a_user_whose_rows_are_all_sold_out_gets_nothing(model):
    stock = pd.concat(table(store=[store], quantity=some) for store, some in zip(STORES, ([1, 0], [0], [0, 1])))
    assert listed(model, allow=stock) == {"u0": EVEN, "u2": ODD}
    own = pd.concat([table(user_id=["u0"], active=["Y", "N"]), table(user_id=["u1"], active=["N"])])
    assert listed(model, allow=own) == {"u0": EVEN}
    with pytest.raises(sparkcf.InputError, match='holds, by column "quantity", so nothing could be recommended'):
        model.recommend(allow=table(quantity=[0]))


@pytest.mark.cluster
def test_a_deny_table_loses_rows_only_by_a_column_that_says_so_outright(model):
    assert listed(model, deny=table(recalled=[True, False]))["u0"] == ODD
    copied = table(ITEMS[:4], title=list("abcd"), organic=[True, False], vegan=["y", "n"], quantity=[0, 9])
    assert listed(model, deny=[copied, table(ITEMS[4:], quantity=[0])[:-1]])["u0"] == {ITEMS[-1]}
    stock = table(quantity=[0, 7])
    assert listed(model, deny=stock, tables=remedies(model, "deny", stock)["where"])["u0"] == ODD


@pytest.mark.cluster
def test_a_pin_or_a_boost_that_is_not_active_does_nothing(model):
    pins = table(["A20", "A21"], rank=[1], active=[False, True])
    boosts = table(["A22", "A23"], boost=[1e6, 1e3], active=[0, 1])
    assert listed(model, 2, pin=pins, boost=boosts)["u0"] == {"A21", "A23"}
    assert "where" in remedies(model, "boost", table(boost=[0.5], in_stock=np.array([True, False])))


@pytest.mark.cluster
def test_a_condition_that_spark_cannot_apply_is_refused_with_the_columns(model):
    with pytest.raises(sparkcf.InputError, match=r"cannot apply allow\.where.*columns are: item_id, quantity"):
        model.recommend(allow=table(quantity=[1]), tables={"allow": {"where": "amount > 0"}})
