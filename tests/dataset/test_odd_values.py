"""Lists and open bands in a cell."""

from itertools import combinations

import pandas as pd
import pytest

from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.fitting import fit_encoding

PLACES = ["Paris, France", "Lyon, France", "Austin, Texas, USA", "Dallas, Texas, USA", "Paris, Texas, USA", "France"]
GENRES = [", ".join(pair) for pair in combinations("abcde", 2)]


def attribute_of(cells, **schema):
    rows = pd.DataFrame({"column": cells * 4})
    return fit_encoding(rows, AttributeSchema("items", "items", **schema), 100)[0].attributes[0]


def test_commas_split_a_cell_only_where_members_move_or_a_set_is_declared():
    assert (
        attribute_of(GENRES).choices
        == attribute_of([each.replace(",", ";") for each in GENRES]).choices
        == list("abcde")
    )
    assert attribute_of(PLACES).kind == "category"
    assert "texas" in attribute_of(PLACES, overrides={"column": "set"}).choices


def test_a_comma_inside_a_member_stays_there():
    assert attribute_of(["toys, games|books", "books"]).choices == ["books", "toys, games"]
    one_each = attribute_of(GENRES, overrides={"column": "set"}, arrays=frozenset(["column"]))
    assert one_each.choices == GENRES


@pytest.mark.parametrize("cells", [[*"1234" * 5, "5+"], [*map(str, range(18, 65)), "65+"]], ids=["few", "many"])
def test_an_open_band_among_numbers_is_the_highest_and_not_missing(cells):
    attribute = attribute_of(cells)
    units = attribute.encode(pd.Series([cells[-1], cells[0], ""])).toarray()
    assert units[0].any() and (units[0] != units[1]).any() and not units[2].any()
    assert attribute.kind == "category" or units[0, -1] > 0 > units[1, -1]
