"""Lists in a cell, and ratings that are markers."""

from itertools import combinations

import pandas as pd
import pytest

from sparkcf.dataset.cleaning.markers import check_for_marker
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema, fit_encoding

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


def said_of(counts, caplog):
    check_for_marker(pd.Series(counts).sort_index(), sum(counts.values()), "r.csv")
    return caplog.text


@pytest.mark.parametrize("marker", [-1, 99])
def test_a_frequent_rating_apart_from_the_scale_is_refused(marker, caplog):
    with pytest.raises(InputError, match=f"ratings.unrated={marker} "):
        said_of({marker: 100} | dict.fromkeys(range(1, 11), 50), caplog)


def test_a_heap_of_zeros_is_refused(caplog):
    with pytest.raises(InputError, match=r"ratings\.unrated=0 "):
        said_of({0: 700} | dict.fromkeys(range(1, 11), 40), caplog)


@pytest.mark.parametrize(
    "levels", [range(11), range(-2, 3), range(-10, 11), [-1, 1, 2], [0.5, 1, 2, 3, 4, 5], [1, 2, 3, 5, 8]]
)
def test_an_ordinary_scale_has_no_marker(levels, caplog):
    assert not said_of(dict.fromkeys(levels, 50), caplog)


@pytest.mark.parametrize("cells", [[*"1234" * 5, "5+"], [*map(str, range(18, 65)), "65+"]], ids=["few", "many"])
def test_an_open_band_among_numbers_is_the_highest_and_not_missing(cells):
    attribute = attribute_of(cells)
    units = attribute.encode(pd.Series([cells[-1], cells[0], ""])).toarray()
    assert units[0].any() and (units[0] != units[1]).any() and not units[2].any()
    assert attribute.kind == "category" or units[0, -1] > 0 > units[1, -1]
