"""What a `Recommender` answers, and what it refuses."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkcf
from sparkcf import InputError
from sparkcf.live.limits import MOST_EVENTS, MOST_IDS, MOST_TOP_K

NORTH, SOUTH = {"store": "north"}, {"store": "south"}
ITEMS = st.lists(st.integers(0, 120), max_size=6)
REQUESTS = st.fixed_dictionaries(
    {"attributes": st.sampled_from([NORTH, SOUTH])},
    optional={"user": st.integers(0, 50), "events": ITEMS, "basket": ITEMS, "allow": ITEMS, "deny": ITEMS},
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["item", "timestamp", "quantity", "store"]), inner),
)


def items(rows):
    return [row["item"] for row in rows]


def test_a_list_is_plain_json_with_the_ids_as_they_were_trained(live):
    rows = live.recommend(1, top_k=3)
    assert json.loads(json.dumps(rows)) == rows and [list(row) for row in rows] == [["item", "rank", "score"]] * 3
    assert [row["rank"] for row in rows] == [1, 2, 3] and all(type(item) is int for item in items(rows))


def test_stock_follows_the_users_store_or_the_requests(live):
    def parities(rows):
        return {item % 2 for item in items(rows)}

    assert parities(live.recommend(1)) == parities(live.similar(3, attributes={"Store": "NORTH"})) == {0}
    assert parities(live.recommend(2)) == parities(live.recommend(1, basket=[4], attributes=SOUTH)) == {1}
    assert live.recommend() == []


@given(REQUESTS)
def test_a_list_obeys_its_request_whatever_came_before(live, bundle, keywords):
    listed = items(live.recommend(**keywords))
    assert not {*keywords.get("deny", ()), *keywords.get("basket", ())} & set(listed)
    assert set(listed) <= set(keywords.get("allow", listed))
    assert listed == items(sparkcf.Recommender(bundle).recommend(**keywords))


def test_threads_and_a_pickled_copy_give_the_same_lists(live):
    requests = [{"user": user, "events": [user + 1], "attributes": NORTH, "deny": [user]} for user in range(40)]
    expected = [live.recommend(**request) for request in requests]
    copy = pickle.loads(pickle.dumps(live))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda request: copy.recommend(**request), requests)) == expected


def test_unknown_items_are_passed_over_and_counted(live):
    before = live.unknown_items
    assert live.recommend(1, events=[5, "new", 9999]) == live.recommend(1, events=[5]) != live.recommend(1)
    assert live.recommend(1, basket=[5, 9999]) == live.recommend(1, basket=[5])
    assert live.similar(9999, attributes=NORTH) == [] and live.unknown_items == before + 4


def test_every_spelling_of_an_id_or_a_time_gives_one_list(live):
    first = items(live.recommend(1))[0]
    for spell in (str, float, np.int32, " {}.0".format, "00{}".format):
        assert live.recommend(spell(1), deny=np.array([spell(first)])) == live.recommend(1, deny=[first])
    times = [1_700_000_000, 1_700_000_000_000, "1700000000", "2023-11-14T22:13:20Z", "2023-11-14 23:13:20+01:00"]
    times.append(datetime(2023, 11, 14, 22, 13, 20))
    lists = [live.recommend(1, events=[{"item": 7, "timestamp": time}]) for time in times]
    assert all(each == lists[0] for each in lists)


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"user": True}, "user"),
        ({"user": " "}, "user"),
        ({"user": "x" * 2000}, "user"),
        ({"events": "123"}, "events"),
        ({"events": [1, {"event": "view"}]}, r"events\[1\].item"),
        ({"events": [{"item": 1, "time": 5}]}, r'events\[0\], "time". Did you mean "timestamp"'),
        ({"events": [{"item": 1, "timestamp": "today"}]}, r"events\[0\].timestamp"),
        ({"events": [{"item": 1, "quantity": "two"}]}, r"events\[0\].quantity"),
        ({"events": [{"item": 1, "rating": 5}]}, r"events\[0\] has a rating"),
        ({"events": range(MOST_EVENTS + 1)}, "events has over"),
        ({"basket": [[1]]}, "basket"),
        ({"allow": range(10**12)}, f"allow has over {MOST_IDS:,}"),
        ({"deny": [None]}, "deny"),
        ({"deny": pd.DataFrame({"item_id": [1]})}, "deny is a DataFrame"),
        ({"events": [{"item": 1, "event": "not_interested_click"}]}, r"events\[0\].event"),
        ({"attributes": ["north"]}, "attributes"),
        ({"attributes": {"stroe": "north"}}, 'attributes, "stroe". Did you mean "store"'),
        ({"top_k": 0}, "top_k"),
        ({"top_k": MOST_TOP_K + 1}, "top_k"),
        ({"explain": "no"}, "explain"),
    ],
)
def test_a_malformed_request_names_its_field(live, keywords, named):
    with pytest.raises(InputError, match=named):
        live.recommend(**keywords)


@given(st.sampled_from(["user", "events", "basket", "attributes", "top_k", "allow", "deny", "explain"]), JSON)
def test_any_json_gives_a_list_or_names_its_field(live, field, value):
    try:
        assert isinstance(live.recommend(**{"user": 1, field: value}), list)
    except InputError as error:
        assert field in str(error)


def test_a_page_names_a_wrong_relation(live):
    with pytest.raises(InputError, match=r'relation is .near., but must be "alike" or "together"'):
        live.similar(1, "near")
