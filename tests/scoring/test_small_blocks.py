"""A block of one query gets what it would among many, whatever was asked before."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.interactions import Interactions
from sparkcf.features.encoding import Attribute, Encoding
from sparkcf.features.few_texts import cached_for_few_texts
from sparkcf.features.key_sets import value_hashes
from sparkcf.io.roles import TableRole
from sparkcf.scoring.core.keyed_table import KeyedTable
from sparkcf.scoring.core.late_users import are_stored

EVENTS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 2), st.sampled_from([1.7e9, 1.7e9 + 0.001]), st.sampled_from([0, 255]))
)
CELLS = st.sampled_from(["", "a", "b", "c", "a|b", "b|c"])


def interactions(events):
    users, items, times, kinds = np.array(sorted(events)).reshape(-1, 4).T
    arrays = {"ratings": np.full(len(events), np.nan, np.float32), "times": times, "kinds": kinds.astype(np.uint8)}
    return Interactions.of(users.astype(int), items, (2, 3), arrays)


@given(EVENTS, EVENTS)
def test_an_event_is_stored_if_the_history_has_its_pair_time_and_kind(late, history):
    found = are_stored(interactions(late), interactions(history))
    assert found.tolist() == [event in history for event in sorted(late)]


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5))
def test_a_deny_holds_for_each_group_whose_filled_cells_the_query_lists(queries):
    groups = [("a", "b"), ("b", "b"), ("c", ""), ("", "a"), ("", "")]
    table = KeyedTable(TableRole.DENY, "rule", pd.DataFrame(groups, columns=["x", "y"]), sp.identity(5, format="csr"))
    values = {name: value_hashes(cells) for name, cells in pd.DataFrame(queries, columns=["x", "y"]).items()}
    item_sets = [each for _, each in table.item_sets(values, len(queries))]
    for query, cells in enumerate(queries):
        holds = [all(not key or key in cell.split("|") for key, cell in zip(keys, cells)) for keys in groups]
        assert {each.groups[query] for each in item_sets} - {-1} == set(np.flatnonzero(holds))


def test_rows_are_encoded_alone_as_they_are_together():
    age = Attribute("age", "number", edges=[20.0, 40.0], centre=[30.0], spread=10.0)
    attributes = [Attribute("store", "category", ["a", "b"]), age, Attribute("tags", "set", ["x", "y"])]
    rows = pd.DataFrame({"store": ["b", "", "a", "z"], "age": ["35", "", "", "10"], "tags": ["x|y", "", "y", ""]})
    expected = sp.hstack([each.encode(rows[each.name]) for each in attributes]).toarray().tolist()
    encoding = Encoding(attributes)
    assert encoding.encode(rows).toarray().tolist() == expected
    assert [encoding.encode(rows.iloc[[row]]).toarray()[0].tolist() for row in range(len(rows))] == expected


def test_two_models_with_an_attribute_of_one_name_encode_by_their_own_choices():
    row = pd.DataFrame({"store": ["a"]})
    assert Encoding([Attribute("store", "category", ["a", "b"])]).encode(row).toarray().tolist() == [[1, 1, 0]]
    assert Encoding([Attribute("store", "category", ["b", "a"])]).encode(row).toarray().tolist() == [[1, 0, 1]]


def test_only_few_and_short_texts_are_remembered():
    calls = []
    record = cached_for_few_texts(calls.append)
    few, long, many = ("a", "b"), ("a" * 1000,), ("",) * 1000
    for texts in [few, long, many] * 2:
        record(texts)
    assert calls == [few, long, many, long, many]
