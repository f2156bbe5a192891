"""An id or a value in another spelling does not slip past the rules."""

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf import InputError

pytestmark = pytest.mark.cluster
ITEMS = [f"Sku-{number}" for number in range(30)]


@pytest.fixture(scope="module")
def live(spark, tmp_path_factory):
    rng = np.random.default_rng(0)
    users = [f"Cu{number}" for number in range(40)]
    events = pd.DataFrame({"user_id": rng.choice(users, 300), "item_id": rng.choice(ITEMS, 300), "event": "view"})
    folder = tmp_path_factory.mktemp("spellings") / "bundle"
    deny = pd.DataFrame({"item_id": ["Sku-1"], "allergy": "Tree Nuts"})
    allergies = pd.DataFrame({"user_id": users, "allergy": "tree nuts"})
    sparkcf.train("trending", events=spark.createDataFrame(events)).bundle(folder, deny=deny, users=allergies)
    return sparkcf.Recommender(folder)


def unlisted(live, **keywords):
    return set(ITEMS) - {row["item"] for row in live.recommend(top_k=30, **keywords)}


def test_an_item_in_another_case_is_the_known_one(live):
    assert (
        unlisted(live, basket=["sku-2"]) == unlisted(live, events=[{"item": "SKU-2", "event": "dislike"}]) == {"Sku-2"}
    )
    assert unlisted(live, allow=["sku-2"]) == set(ITEMS) - {"Sku-2"}
    assert live.similar("sku-2") == live.similar("Sku-2") != [] and not live.unknown_items


def test_deny_bars_an_item_with_other_signs_too(live):
    assert unlisted(live, deny=["sku-2", "SKU3", "sku_4", "Sku-99"]) == {"Sku-2", "Sku-3", "Sku-4"}


def test_a_user_in_another_case_is_refused_and_a_new_one_is_a_visitor(live):
    with pytest.raises(InputError, match="only by letter case"):
        live.recommend("cu1")
    assert unlisted(live, user="Cu99") == set()


def test_a_key_value_with_other_signs_is_refused(live):
    assert unlisted(live, attributes={"allergy": ["milk", " TREE nuts"]}) == {"Sku-1"}
    assert "Sku-1" in unlisted(live, user="Cu1", attributes={"allergy": np.nan})
    for value in ("tree_nuts", "milk|TreeNuts"):
        with pytest.raises(InputError, match='where the rules have "tree nuts"'):
            live.recommend(attributes={"allergy": value})
