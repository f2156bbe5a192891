"""The shop's own features are read as they stood at each cut, and the reranker learns from them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends.local import LocalBackend
from sparkcf.core.clock import DAY, Clock
from sparkcf.core.interactions import Interactions
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.users import FeatureValues, Users
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.shop_features.feature import ITEM, PAIR, USER, Feature
from sparkcf.dataset.shop_features.rows import rows_of_block, rows_of_shard
from sparkcf.dataset.shop_features.snapshot import Snapshot, recent_levels
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import Frames, feature_tables, fit_locally
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.shop_features.candidates import MOST_ADDED, with_given_pairs
from sparkcf.ranking.shop_features.columns import ShopFeatures
from sparkcf.store.formats import codec
from tests.ranking.test_warm_start import keeps_reranker, start_from
from tests.support import hits, local_lists

USERS, ITEMS, WEEKS, START = 500, 400, 9, 1_600_000_000
WEEK = 7 * DAY
END = START + (WEEKS - 1) * WEEK  # of the training log; one more week is the test


def _shop():
    """Each week other items are on offer. Even users seek those out, and odd users shun them."""
    rng = np.random.default_rng(0)
    is_on_offer = rng.random((WEEKS, ITEMS)) < 0.15
    users, items = np.arange(USERS)[:, None], np.arange(ITEMS)
    appeal = 2.0 * (users % 5 == items % 5) - 0.5 * np.log(items + 5)
    events = []
    for week, offers in enumerate(is_on_offer):
        utility = appeal + np.where(users % 2, -3, 2.5) * offers + rng.gumbel(size=appeal.shape)
        chosen = np.argsort(-utility)[:, :3].ravel()
        times = START + week * WEEK + rng.integers(1, WEEK, len(chosen))
        events.append(pd.DataFrame({"user_id": users.repeat(3), "item_id": chosen, "timestamp": times}))
    weeks, offered = np.indices(is_on_offer.shape).reshape(2, -1)
    offers = pd.DataFrame({"item_id": offered, "timestamp": START + weeks * WEEK, "offer": is_on_offer.ravel()})
    return pd.concat(events[:-1]), events[-1], offers


EVENTS, TEST, OFFERS = _shop()
EVERY_PAIR = pd.concat([EVENTS, TEST]).drop_duplicates(["user_id", "item_id"])
TABLES = {
    "offers": OFFERS,
    "cents": OFFERS.assign(offer=OFFERS["offer"] * 100),
    "segments": pd.DataFrame({"user_id": range(USERS), "thrift": 70_001.25 + np.arange(USERS) % 2 * 8}),
    "noise": OFFERS.drop(columns="offer").assign(noise=np.random.default_rng(1).lognormal(0, 9, len(OFFERS))),
    "hindsight": EVERY_PAIR.assign(answer=1.0),
    "foresight": EVERY_PAIR.assign(answer=1.0, timestamp=EVERY_PAIR["timestamp"] - 2 * WEEK),
}


def fit(*names, warm=None, **settings):
    frames = Frames(events=EVENTS, features=[TABLES[name] for name in names])
    return fit_locally("spectral", frames, warm, rank=8, epochs=3, exposure_rank=8, **settings)


trained = cache(fit)


def lists_of(model, *names, **request):
    users = model.users_with([TABLES[name] for name in names], END) if names else model.users
    return local_lists(model, users=users[:-1], **request)


def found(*names):
    return hits(lists_of(trained(*names), *names), TEST)


def test_next_weeks_offers_are_followed():
    assert found("offers") > 1.15 * found()
    assert trained("offers").ranker["gains"]["item feature offer"] > 0.02


def test_a_period_begins_with_the_weeks_offers_though_the_holdout_is_one_period():
    monday = END - WEEK
    events = EVENTS.query("user_id < 300 and timestamp < @monday + 3 * @DAY")
    trickle = events[["user_id", "item_id", "timestamp"]].assign(x=1.0)
    cuts = []
    for features in [[], [trickle], [OFFERS, trickle]]:
        with Frames(events=events, features=features).dataset(DataSettings()) as dataset:
            assert dataset.holdout.since < monday
            cuts.append(dataset.holdout.later_cuts)
    assert cuts == [[], [], [monday]] and "in 2 parts" in dataset.summary["holdout"]


def test_a_users_feature_matters_through_an_items():
    assert found("offers", "segments") > 1.05 * found("offers")
    assert trained("offers", "segments").ranker["gains"]["user feature thrift"] > 0.05


def test_a_model_stores_no_users_value():
    model = trained("offers", "segments")
    stored = codec.loads(codec.dumps(model.pipeline)).shop_features
    assert list(stored.recent_levels) == ["item feature offer"]
    assert not {each.centre for each in stored.features} & set(TABLES["segments"]["thrift"])


def test_skewed_noise_costs_under_a_hundredth():
    assert found("noise") > 0.99 * found()


def test_the_answer_adds_nothing_if_it_is_dated_after_the_cut():
    """Each pair's row has the time of its event, so at a cut it names only what the user has had."""
    assert found("hindsight") == pytest.approx(found(), rel=0.03)
    assert "pair feature answer" in trained("hindsight").ranker["dropped"]


@pytest.mark.parametrize("holdout", ["last", "random"])
def test_no_timed_row_is_seen_where_there_is_no_one_cut(holdout, caplog):
    model = fit("foresight", "segments", holdout=holdout)
    assert [name for name in model.ranker["gains"] if "feature" in name] == ["user feature thrift"]
    assert "nothing is learnt from answer" in caplog.text


@pytest.mark.parametrize("compiled_from", [np.inf, 0])
def test_another_systems_pairs_are_listed_though_retrieval_misses_them(compiled_from):
    retrieved = lists_of(trained(), top_k=200)
    first_bought = EVERY_PAIR.query("timestamp > @END")[["user_id", "item_id"]].astype(str)
    missed = first_bought.merge(retrieved, how="left").query("rank != rank")
    lists = lists_of(trained("foresight"), "foresight", compiled_from=compiled_from)
    assert len(missed) > 50 and hits(lists, missed) > 0.9 * len(missed)


def test_a_warm_night_keeps_the_reranker_only_for_the_same_features(caplog):
    earlier = trained("offers")
    caplog.clear()
    caplog.set_level("INFO", "sparkcf")
    same = fit("offers", warm=start_from(earlier))
    assert "Keeping the served" in caplog.text and "What each feature adds" not in caplog.text
    assert keeps_reranker(same, earlier) and same.pipeline.shop_features.recent_levels
    for names in [(), ("cents",), ("offers", "noise")]:
        assert not keeps_reranker(fit(*names, warm=start_from(earlier)), earlier)


def test_a_warm_night_tries_a_dropped_feature_again():
    shuffled = OFFERS.assign(offer=np.random.default_rng(0).permutation(OFFERS["offer"]))
    earlier = fit_locally("spectral", Frames(events=EVENTS, features=[shuffled]), rank=8, epochs=3, exposure_rank=8)
    assert earlier.pipeline.shop_features.dropped == ["item feature offer"]
    tonight = fit("offers", warm=start_from(earlier))
    assert tonight.fit.resumed and not tonight.pipeline.shop_features.dropped


def test_the_offers_mean_the_same_without_their_rows_of_zero():
    model = trained("offers")
    users = model.users_with([OFFERS.query("timestamp == @END and offer")], END)
    pd.testing.assert_frame_equal(local_lists(model, users=users[:-1]), lists_of(model, "offers"))


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_one_zero_among_many_values_is_noticed(zero):
    stock = pd.DataFrame({"item_id": range(5000), "stock": np.r_[zero, 1:5000]})
    events = pd.DataFrame({"user_id": np.arange(5000) % 50, "item_id": range(5000)})
    with Frames(events=events, features=[stock]).dataset(DataSettings()) as dataset:
        (feature,) = dataset.features
    assert feature.if_missing == feature.scaled(np.zeros(1))


@pytest.mark.parametrize(("factor", "is_other"), [(1, False), (3, False), (0, False), (100, True), (0.01, True)])
@pytest.mark.parametrize("values", [[0, 1], [0, 0.2, 0.4], [-5, -1, 2, 6], [1.99, 4.5, 12, 900]])
def test_a_change_of_unit_is_noticed(values, factor, is_other):
    feature = Feature.of(ITEM, "x", np.array(values, float), changes=False)
    assert feature.is_in_another_unit(factor * np.array(values, float)) == is_other


_ROWS = st.dictionaries(
    st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 5)),
    st.sampled_from([np.nan, 0.0, 1.0, -7.5, 1e300, np.inf]),
    min_size=1,
)


@given(_ROWS, st.sampled_from([ITEM, USER, PAIR]), st.integers(0, 6))
def test_a_slot_has_its_keys_latest_row_up_to_the_moment(rows, kind, moment):
    keys = {ITEM: ["item_id"], USER: ["user_id"], PAIR: ["user_id", "item_id"]}[kind]
    table = pd.DataFrame(
        [(*key, value) for key, value in rows.items()], columns=["user_id", "item_id", "timestamp", "x"]
    )
    table = table[[*keys, "timestamp", "x"]].drop_duplicates([*keys, "timestamp"])
    tables, schemas = feature_tables([pd.concat([table, table])])
    ids = np.array(["2", "0", "1"], object)  # the model does not know 3
    feature = Feature(kind, "x", centre=1.0, spread=2.0, changes=False)
    shards = LocalBackend().shard(tables, 2).map(rows_of_shard, schemas)
    snapshot = Snapshot.of(shards, [feature], Vocabulary(ids), moment, {})
    users = Users(ids, Interactions.none(3, 3), np.zeros((3, 0)), np.zeros((3, 0)))
    users = snapshot.given_to(users, rows_of_block(tables, schemas), Vocabulary(ids))[np.array([2, 0])]
    candidates = Candidates(np.tile(np.arange(3), (2, 1)), np.ones((2, 3), bool), 3)
    columns = ShopFeatures([feature]).columns(users.features, candidates)[feature.name]

    for row, slot in np.ndindex(2, 3):
        wanted = {"user_id": int(users.ids[row]), "item_id": int(ids[slot])}
        own = table[(table[keys] == [wanted[key] for key in keys]).all(axis=1) & (table["timestamp"] <= moment)]
        value = own.sort_values("timestamp")["x"].iloc[-1] if len(own) else np.nan
        expected = [0, 0] if np.isnan(value) else [np.arcsinh(min((value - 1) / 2, 1000)), 1]
        np.testing.assert_allclose(columns[row, :, slot], expected, rtol=1e-6)


@pytest.mark.parametrize("has_zero", [False, True])
def test_the_recent_level_is_a_decayed_mean_over_time(has_zero):
    table = pd.DataFrame({"item_id": 7, "timestamp": [100, 180, 190, 196, 230], "x": [1, 5, np.nan, 2, 99]})
    tables, schemas = feature_tables([table])
    feature = Feature(ITEM, "x", centre=0.0, spread=1.0, changes=True, has_zero=has_zero)
    shards = LocalBackend().shard(tables, 2).map(rows_of_shard, schemas)
    levels = recent_levels(shards, [feature], Vocabulary(np.array(["6", "7"], object)), Clock(now=200, span=250))

    moments = np.arange(0.005, 200, 0.01)
    values = np.arcsinh(np.r_[np.nan, table["x"]][np.searchsorted(table["timestamp"], moments)])
    expected = np.average(np.nan_to_num(values), weights=2 ** (moments / 10) * (has_zero | ~np.isnan(values)))
    np.testing.assert_allclose(levels[feature.name], [np.nan, expected], rtol=1e-4)


def test_one_huge_value_does_not_flatten_a_flag():
    feature = Feature.of(ITEM, "x", np.array([0, 1, 1e300]), changes=False)
    off, on, huge = feature.scaled(np.array([0, 1, 1e300]))
    assert on - off > 0.5 and on < huge < 8


def test_of_too_many_pairs_the_newest_and_then_the_largest_are_added():
    items = np.arange(3 * MOST_ADDED)
    is_newest = items % 2 == 0
    arrays = {"ratings": items.astype(np.float32), "times": is_newest.astype(float)}
    pairs = Interactions.of(np.zeros_like(items), items, (1, len(items)), arrays)
    retrieved_item, seen_item, new_item, *others = items[is_newest][::-1]
    retrieved = Candidates(np.array([[1, retrieved_item]]), np.ones((1, 2), bool), len(items))
    seen = Interactions.one_each(np.array([seen_item]), len(items))
    candidates = with_given_pairs(retrieved, FeatureValues(of_pairs={"x": pairs}), seen, items != new_item)
    assert candidates.items[candidates.filled].tolist() == sorted([1, retrieved_item, *others[:MOST_ADDED]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"item_id": [1, 1], "x": [2, 3]}, 'two values of "x" for item "1": 2 and 3'),
        ({"user_id": 4, "item_id": 1, "timestamp": START, "x": [2, None]}, 'user "4" and item "1" at 2020-09-13'),
        ({"item_id": [1, 2], "x": ["3", "red"]}, 'column "x" .* holds "red"'),
        ({"item_id": [1, 2], "timestamp": [START, None], "x": 1}, 'no time, for item "2"'),
        ({"item_id": 1, "timestamp": [45299, 45306], "x": 1}, "such as 45306, but the log has dates"),
        ({"item_id": ["sku-1"], "x": 1}, 'no item .* "sku-1"'),
        ({"user_id": ["c-1"], "item_id": 1, "x": 1}, 'no user .* "c-1"'),
    ],
)
def test_a_bad_table_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        fit_locally("trending", Frames(events=EVENTS, features=[pd.DataFrame(columns)]))


def test_text_is_read_as_people_write_it():
    cells = ["1,5", "$2.25", "TRUE", "no", "n/a", "-1e30", "20%", "12,5 %"]
    (rows,) = rows_of_block(*feature_tables([pd.DataFrame({"item_id": range(len(cells)), "x": cells})]))
    np.testing.assert_array_equal(rows.values[:, 0], [1.5, 2.25, 1, 0, np.nan, -1e30, 0.2, 0.125])
