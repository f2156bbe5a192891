"""What a product page offers instead of its item."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.io.product_names import names_a_product
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import Caps, Rules
from sparkcf.scoring.rules.variants import products_of
from sparkcf.store.formats import codec
from tests.support import read

ITEMS = np.arange(48)
GROUPS = ITEMS % 6
THREE = Request(3, "relevance", 0.5)


def events():
    """They say nothing of which items are alike."""
    rng = np.random.default_rng(0)
    return pd.DataFrame({"user_id": rng.integers(0, 40, 240), "item_id": np.tile(ITEMS, 5)})


def pipeline_with(**columns):
    items = pd.DataFrame({"item_id": ITEMS, **columns})
    model = fit_locally("spectral", Frames(events=events(), items=items), validation=0, ranker="exposure")
    return codec.loads(codec.dumps(model.pipeline))


def share_of_own_group(pipeline):
    lists = pipeline.alternatives_to(ITEMS, THREE)
    groups = GROUPS[pipeline.scorer.item_ids.astype(int)]
    return np.mean(groups[lists.rows] == groups[lists.items])


def measures():
    rng = np.random.default_rng(1)
    return {name: rng.lognormal(2, 1, len(ITEMS)).round(2) for name in ("price", "weight", "width", "height")}


def vectors():
    noise = np.random.default_rng(2).normal(0, 0.1, (len(ITEMS), 6))
    return list(np.eye(6)[GROUPS] + noise)


@pytest.mark.parametrize("telling", [{"kind": [f"kind {each}" for each in GROUPS]}, {"embedding": vectors()}])
def test_numbers_do_not_outweigh_what_an_item_is(telling):
    pipeline = pipeline_with(**telling, **measures())
    as_for_baskets = replace(pipeline, alternatives=replace(pipeline.alternatives, sections=None))
    assert share_of_own_group(pipeline) == 1 and share_of_own_group(as_for_baskets) < 0.8


@pytest.mark.parametrize(
    "columns",
    [{"price": 10.5 * GROUPS}, {"price": 10.5 * GROUPS, "weight": GROUPS * 5 % 6 + 0.5}, {"embedding": vectors()}],
)
def test_numbers_or_vectors_alone_still_say_what_is_alike(columns):
    assert share_of_own_group(pipeline_with(**columns)) > 0.9


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_the_item_of_the_page_counts_towards_a_cap(limit):
    pipeline = pipeline_with(kind=[f"kind {each}" for each in GROUPS])
    groups = GROUPS[pipeline.scorer.item_ids.astype(int)]
    caps = Caps(sp.csr_matrix(np.eye(6, dtype=np.float32)[groups]), np.full(6, limit))
    lists = pipeline.alternatives_to(ITEMS, THREE, Rules(caps=caps, page_items=ITEMS))
    of_own_group = np.bincount(lists.rows, groups[lists.rows] == groups[lists.items])
    assert len(lists.rows) == 3 * len(ITEMS) and (of_own_group == limit - 1).all()


def test_a_column_of_products_is_known_by_its_name():
    assert all(map(names_a_product, ["item_group_id", "g:item_group_id", "Parent SKU", "Handle", "styleId", "parent"]))
    assert not any(map(names_a_product, ["style", "product_type", "category_id", "parent_category", "group"]))


def test_a_parent_is_one_of_its_variants_and_a_placeholder_is_no_parent():
    parents = pd.Series({"P": "", "p1": "P", "p2": "p", "a": "0", "b": "0", "c": "", "d": ""})
    products = products_of("parentid", parents, np.array([*parents.index, "undescribed"], object))
    assert products.toarray().T.tolist() == [[True] * 3 + [False] * 5]


@pytest.mark.cluster
def test_no_alternative_is_another_size_of_the_item_itself(cli, tmp_path):
    events().to_csv(tmp_path / "events.csv", index=False)
    items = pd.DataFrame({"item_id": ITEMS, "Handle": [f"style-{each // 3}" for each in ITEMS]})
    items.assign(kind=[f"kind {each // 12}" for each in ITEMS]).to_csv(tmp_path / "items.csv", index=False)
    tables = ["--events", tmp_path / "events.csv", "--items", tmp_path / "items.csv"]
    cli("train", "trending", *tables, "--set", "validation=0", "--output", tmp_path / "model")

    def pairs(*flags):
        cli("similar", "--model", tmp_path / "model", "--top-k", 2, *flags, "--output", tmp_path / "out", "--overwrite")
        lists = read(tmp_path / "out")
        assert len(lists) == 2 * len(ITEMS)
        return lists[["item_id", "similar_item"]].astype(int).to_numpy().T

    own, other = pairs()
    assert (own // 3 != other // 3).all() and (own // 12 == other // 12).all()
    own, other = pairs("--set", "items.ignore=Handle")
    assert (own // 3 == other // 3).all()
    for relation in ("alike", "together"):
        own, other = pairs("--cap", "kind=1", "--relation", relation)
        assert (own // 12 != other // 12).all()
