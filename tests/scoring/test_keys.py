"""Whom a rule's row holds for, by the users' values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

import sparkcf
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.features.key_sets import packed_keys
from sparkcf.io.roles import TableRole
from sparkcf.scoring.core.block import LATE_KEYS
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.keyed_table import KeyedTable

ALLERGIES = ["nuts|milk", "Milk", "", "soy; nuts", "['milk', 'soy']", "soy"]
IDS = np.array(list("abcdef"), object)


def admitted(role, named, tables):
    """Each user's items, under a rule that names item n for the nth of these values."""
    keyed = KeyedTable(role, "rule", pd.DataFrame({"allergy": named}), sp.csr_matrix(np.eye(len(named), 3, dtype=bool)))
    rules = BoundRules(keyed=[keyed], stored_columns=["allergy", "town"])
    rules = rules.of_users(IDS, tables, Vocabulary(np.array(list("012"), object)))
    return [np.flatnonzero(rules.admits(np.full(3, row), np.arange(3))).tolist() for row in range(len(IDS))]


def stored(cells):
    keys = packed_keys(pd.DataFrame({"allergy": cells, "town": "nuts, milk"}))
    return {"stored": pa.table({"user": list(IDS), "keys": pa.array(keys, pa.binary())})}


def test_a_row_holds_for_each_user_whose_cell_lists_its_value():
    assert admitted(TableRole.DENY, ["nuts", "milk"], stored(ALLERGIES)) == [
        [2],
        [0, 2],
        [0, 1, 2],
        [1, 2],
        [0, 2],
        [0, 1, 2],
    ]
    assert admitted(TableRole.ALLOW, ["nuts", "milk"], stored(ALLERGIES)) == [[0, 1], [1], [], [0], [1], []]


def test_a_slash_parts_values_too():
    assert admitted(TableRole.DENY, ["nuts", "milk"], stored(["nuts / milk", "soy/milk"] * 3))[:2] == [[2], [0, 2]]


def test_late_users_may_have_a_row_for_each_value():
    late = {LATE_KEYS: pa.table({"_id": ["c", "c", "a"], "allergy": ["nuts", "milk", None]})}
    assert admitted(TableRole.DENY, ["nuts", "milk"], stored(ALLERGIES) | late)[:3] == [[0, 1, 2], [0, 2], [2]]


def test_a_name_with_a_comma_is_allowed_only_its_own_rows():
    assert admitted(TableRole.ALLOW, ["Leeds", "Leeds, North"], stored(["Leeds", "Leeds, North"] * 3))[:2] == [[0], [1]]


@pytest.fixture(scope="module")
def users():
    ids = np.arange(400)
    columns = {"allergy": np.array(ALLERGIES)[ids % 6], "gender": np.array(["F", "M"])[ids % 2]}
    return pd.DataFrame({"user_id": ids, "store": np.array(["007", "120"])[ids % 2], **columns})


@pytest.fixture(scope="module")
def model(spark, shop, users):
    items = pd.DataFrame({"item_id": range(150), "gender": ["F", "M"] * 75})
    trained = sparkcf.train("bias", shop / "ratings", users, items, epochs=1, exposure_rounds=1, ranker="exposure")
    trained.save(shop / "keyed")
    return sparkcf.load(shop / "keyed")


def lacking(model, **keywords):
    """The items that each of six users is not offered."""
    lists = model.recommend(150, for_users=range(6), include_seen=True, **keywords).toPandas()
    return [sorted(set(range(150)) - set(lists["item_id"][lists["user_id"] == user])) for user in range(6)]


@pytest.mark.cluster
@pytest.mark.parametrize("both", ["nuts|milk", "nuts, milk"])
def test_a_rules_cell_may_list_values_too(both, model, users):
    deny = pd.DataFrame({"item_id": [1, 2], "allergy": ["nuts", both]})
    assert lacking(model, deny=deny, users=users) == [[1, 2], [2], [], [1, 2], [2], []]


@pytest.mark.cluster
def test_rows_of_the_catalogue_are_no_rule_by_gender_unless_that_is_said(model):
    recalled = pd.DataFrame({"item_id": [0, 1], "gender": ["F", "M"]})
    with pytest.raises(sparkcf.InputError, match=r"deny\.ignore=gender.*deny\.keys=gender"):
        model.recommend(deny=recalled)
    assert lacking(model, deny=recalled, tables={"deny": {"ignore": "gender"}}) == [[0, 1]] * 6
    assert lacking(model, deny=recalled, tables={"deny": {"keys": "gender"}}) == [[0], [1]] * 3
    assert lacking(model, deny=recalled.assign(gender=["M", "F"])) == [[1], [0]] * 3


@pytest.mark.cluster
def test_rows_of_a_catalogue_that_the_model_never_saw_are_asked_about_too(model):
    recalled = pd.DataFrame({"item_id": [1, 2], "title": ["Praline", "Fudge"], "allergy": ["nuts", "milk"]})
    with pytest.raises(sparkcf.InputError, match=r"deny\.ignore=allergy.*deny\.keys=allergy"):
        model.recommend(deny=recalled)
    assert lacking(model, deny=recalled, tables={"deny": {"ignore": "allergy"}}) == [[1, 2]] * 6


@pytest.mark.cluster
def test_a_store_that_lost_its_zeros_is_refused_beside_one_that_matches(model):
    deny = pd.DataFrame({"item_id": [0, 1], "store": [7, 120]})
    with pytest.raises(sparkcf.InputError, match='"7" where a user or a basket has "007"'):
        model.recommend(deny=deny)
    assert lacking(model, deny=deny, tables={"deny": {"exact_ids": True}}) == [[], [1]] * 3
    carts = pd.DataFrame({"basket_id": [1], "item_id": [5], "store": [7]})
    with pytest.raises(sparkcf.InputError, match='"007" where a user or a basket has "7"'):
        model.recommend(deny=deny.assign(store=["007", "120"]), for_baskets=carts)


@pytest.mark.cluster
def test_a_value_with_other_signs_than_a_users_is_refused(model, users):
    deny = pd.DataFrame({"item_id": [1, 2], "allergy": ["Tree Nuts", "milk"]})
    with pytest.raises(sparkcf.InputError, match='"Tree Nuts" where a user or a basket has "tree_nuts"'):
        model.recommend(deny=deny, users=users.assign(allergy="milk|tree_nuts"))


@pytest.mark.cluster
def test_a_column_of_users_that_went_blank_lifts_no_bar(model, users):
    deny = pd.DataFrame({"item_id": [1, 2], "allergy": ["nuts", "milk"]})
    assert lacking(model, deny=deny, users=users.assign(allergy=None)) == [[1, 2], [2], [], [1], [2], []]


@pytest.mark.cluster
def test_a_list_may_mix_whole_numbers_and_text(model):
    assert lacking(model, deny=["1", 2]) == [[1, 2]] * 6


@pytest.mark.cluster
def test_a_user_with_two_allergies_gets_neither(model):
    deny = pd.DataFrame({"item_id": [1, 2], "allergy": ["nuts", "milk"]})
    assert lacking(model, deny=deny) == [[1, 2], [2], [], [1], [2], []]
