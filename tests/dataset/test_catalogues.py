"""Columns and rows as product feeds and warehouses write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema, clean_attributes
from sparkcf.features.fitting import fit_encoding, tag_encoding
from sparkcf.features.variants import with_products_fields
from sparkcf.io import times

SCHEMA = AttributeSchema("items.csv", "items")


def fitted(cells):
    encoding, readings = fit_encoding(pd.DataFrame({"c": cells}), SCHEMA, 100)
    return next(iter(encoding.attributes), None), readings["c"]


def tidied(cells):
    return pd.Series(cells).str.lower()


@pytest.mark.parametrize(
    "cells",
    [
        ["$3.50", "$1,299.00", "$20"],
        ["3.50 USD", "1299.00 USD", "20 USD"],
        ["3,50 €", "1.299,00 €", "20 €"],
        ["EUR 3,50", "EUR 1.299", "EUR 20"],
        ["R$ 3,50", "R$ 1.299,00", "R$ 20,00"],
        ["3,50 zł", "1 299 zł", "20 zł"],
        ["3.5", "1,299", "20", "#N/A", "#REF!"],
    ],
)
def test_a_price_is_a_number_whatever_its_currency_and_separators(cells):
    attribute, _ = fitted(cells)
    assert attribute.parsed(tidied(cells))[:3].tolist() == [3.5, 1299, 20]


def test_codes_and_several_currencies_are_no_numbers():
    assert fitted([f"CAD{number}" for number in range(100, 140)])[0] is None
    assert "several currencies" in fitted([f"{n}.50 {'USD' if n % 2 else 'JPY'}" for n in range(40)])[1].note


@pytest.mark.parametrize("layout", ["[{}  {}\n {}]", "{{{},{},{}}}", "({}, {}, {})", "{} {} {}", "array([{}, {}, {}])"])
def test_a_printed_vector_is_a_vector(layout):
    vectors = np.random.default_rng(0).normal(size=(30, 3)).round(4)
    cells = [layout.format(*each) for each in vectors]
    attribute, _ = fitted(cells)
    assert attribute.kind == "vector" and np.array_equal(attribute.reals(tidied(cells)), vectors)


@pytest.mark.parametrize("sign", [" > ", ">", " &gt; ", "/", " » ", "."])
def test_paths_share_their_parents(sign):
    paths = ["home kettle travel", "home kettle electric", "home lamp desk", "garden tent"]
    cells = [path.replace(" ", sign) for path in paths]
    encoding, readings = fit_encoding(pd.DataFrame({"c": cells * 3}), SCHEMA, 100)
    units = encoding.encode(pd.DataFrame({"c": cells}))[:, 1:]
    assert readings["c"].kind == "path" and (units @ units[0].T).toarray().ravel().tolist() == [3, 2, 1, 0]


def test_addresses_are_no_paths():
    assert fitted([f"https://shop.example/img/{number // 2}.jpg" for number in range(60)])[1].kind == "category"


@pytest.mark.parametrize("cell", ["{red,blue}", "['red' 'blue']", '["red", "blue"]'])
def test_a_printed_array_is_a_set(cell):
    assert fitted([cell, cell.replace("red", "tan")] * 3)[0].choices == ["blue", "red", "tan"]


def words_of(cells):
    rows = pd.DataFrame({"c": cells})
    return tag_encoding(fit_encoding(rows, SCHEMA, 100)[0], rows, SCHEMA).attributes[0].choices


def test_markup_gives_the_words_that_plain_text_does():
    plain = [f"Kettle {number} boils water & {'tea' if number % 2 else 'café'}" for number in range(30)]
    page = '<style>p {{ top: 0; }}</style><p style="color: red; font: a, b;">{}</p><!-- x -->'
    assert words_of([page.format(each.replace("&", "&amp;").replace("é", "&eacute;")) for each in plain]) == words_of(
        plain
    )


def test_a_script_without_spaces_is_text():
    kinds, colours = ["กาต้มน้ำไฟฟ้า", "โคมไฟตั้งโต๊ะ", "เต็นท์เดินป่า"], ["สีแดง", "สีเขียว", "สีดำ"]
    assert "โคม" in words_of(
        [kind + colour + size for kind in kinds for colour in colours for size in ("ใหญ่", "เล็ก", "")]
    )


@given(st.dates(), st.sampled_from(["{0:04}-{1:02}-{2:02}", "{1:02}/{2:02}/{0:04} 00:00:00"]))
def test_a_date_of_any_year_is_read(day, layout):
    text = pd.Series([layout.format(day.year, day.month, day.day)])
    assert times.dates(text, False)[0] == np.datetime64(day, "s").astype(int)


def test_an_open_ended_date_counts_as_missing():
    attribute, _ = fitted(["2024-01-01", "2025-01-01", "9999-12-31", "0001-01-01"])
    assert attribute.encode(pd.Series(["2024-06-01", "9999-12-31", "0001-01-01"])).getnnz(1).tolist() == [3, 0, 0]


FEED = pd.DataFrame(
    {
        "handle": [*"aaabbc"],
        "sku": [*"123456"],
        "vendor": ["Alder", "", "", "Birch", "", "Cedar"],
        "size": [*"SMLSMS"],
        "sale": ["9", "", "", "", "", ""],
    }
)


def test_variants_take_their_products_fields_but_not_its_first_variants():
    items = with_products_fields(FEED.set_index("sku"), {})
    assert items["vendor"].tolist() == ["Alder"] * 3 + ["Birch"] * 2 + ["Cedar"]
    assert items["sale"].tolist() == FEED["sale"].tolist()


def test_one_badge_in_each_category_stays_on_its_item():
    items = FEED.set_index("sku").rename(columns={"handle": "category", "vendor": "badge"})
    assert with_products_fields(items, {}).equals(items)


def test_variants_take_the_fields_of_the_row_that_they_name():
    items = pd.DataFrame({"parent": ["", "a", "a", ""], "brand": ["Alder", "", "Cedar", "Birch"]}, [*"abcd"])
    assert with_products_fields(items, {})["brand"].tolist() == ["Alder", "Alder", "Cedar", "Birch"]


def test_a_mark_on_one_variant_of_each_product_stays_there():
    items = pd.DataFrame({"styleid": [*"xxyy"], "badge": ["clearance", ""] * 2}, [*"abcd"])
    assert with_products_fields(items, {}).equals(items)


def test_a_product_with_a_row_for_each_variant_has_its_own_rows_values():
    feed = pa.Table.from_pandas(FEED[::-1].rename(columns={"handle": "id"}))
    rows = clean_attributes(feed, AttributeSchema("items.csv", "items", "Handle")).sort_index()
    assert rows["vendor"].tolist() == ["Alder", "Birch", "Cedar"] and rows["sku"].tolist() == [*"146"]


def test_an_old_row_is_never_taken_for_a_products_own():
    rows = pa.table({"id": ["a", "a"], "price": ["1", "2"], "bis": ["2024-01-01", ""], "why": ["sale ended", ""]})
    with pytest.raises(InputError, match=r"items\.attributes\.price=set.*items\.where"):
        clean_attributes(rows, SCHEMA)
