"""`--reserve` through the commands, and what it says of a value that it cannot take or meet."""

import pytest

from sparkcf import InputError
from sparkcf.scoring.rules.reserve import require_room
from tests.support import read, saved, snapshot


@pytest.mark.parametrize("value", ["price < 5", "2", "2:", ":a", "0:a", "-1:a", "1.5:a", "two:a", "", 2, {"a": 2}, [2]])
def test_a_malformed_value_is_refused_with_an_example(value):
    with pytest.raises(InputError, match=r"must be N:SQL.*such as"):
        require_room(value, 10)


def test_the_places_of_all_conditions_must_fit_and_a_repeated_condition_counts_once():
    require_room(["9:a", " 4 : a ", "6:time > '10:30'"], 10)
    with pytest.raises(InputError, match="asks for 11 places, but a list has 10"):
        require_room(["5:a", "6:b"], 10)


@pytest.mark.cluster
@pytest.mark.parametrize("kind", ["users", "carts", "pages"])
def test_every_kind_of_list_keeps_the_places_that_its_store_can_fill_and_counts_the_others(kind, cli, grocer, tmp_path):
    """Items from 116 on cost 29 or more. Store 1 has them all, and the other stores have one of them."""
    cells = [(store, item) for store in (1, 2, 3) for item in range(120 if store == 1 else 117)]
    stock = saved(tmp_path / "stock", store=[store for store, _ in cells], item_id=[item for _, item in cells])
    carts = saved(tmp_path / "carts", basket_id=[1, 2, 3], item_id=[5, 6, 7], store=[1, 2, 3])
    command, owner, listed = {
        "users": (["recommend", "--include-seen"], ["user_id"], "item_id"),
        "carts": (["recommend", "--for-baskets", carts], ["basket_id"], "item_id"),
        "pages": (["similar"], ["store", "item_id"], "similar_item"),
    }[kind]
    rules = ["--allow", stock, "--reserve", "2:price >= 29", "--reserve", "1:item_id < 3"]
    said = cli(*command, "--model", grocer / "model", *rules, "--output", tmp_path / "out").err

    lists = read(tmp_path / "out")
    by_list = lists.assign(dear=lists[listed] >= 116, cheap=lists[listed] < 3).groupby(owner)
    counts = by_list.agg(dear=("dear", "sum"), cheap=("cheap", "sum"), length=("rank", "size")).reset_index()
    stores = counts["user_id"] % 3 + 1 if kind == "users" else counts[owner[0]]
    assert counts["dear"].ge(2).equals(stores == 1) and counts["cheap"].min() >= 1 and set(counts["length"]) == {10}
    assert f"{(stores != 1).sum()} of the lists have fewer items than --reserve asks for" in said


@pytest.mark.cluster
def test_a_reserve_of_no_item_is_said_and_a_bad_one_leaves_the_scores(cli, grocer, tmp_path):
    command = ["recommend", "--anonymous", "--model", grocer / "model", "--output", tmp_path / "out", "--overwrite"]
    cli(*command)
    plain = read(tmp_path / "out")
    assert "too few items: it is true of 0" in cli(*command, "--reserve", "2:price > 999").err
    assert read(tmp_path / "out").equals(plain)

    before = snapshot(tmp_path / "out")
    for value, words in [
        ("11:price > 1", "raise --top-k"),
        ("price > 1", "must be N:SQL"),
        ("2:colour = 'red'", 'column for --reserve, "colour"'),
        ("2:price <", 'cannot apply --reserve "price <"'),
    ]:
        assert words in cli.refused(*command, "--reserve", value)
    assert snapshot(tmp_path / "out") == before
