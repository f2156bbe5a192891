"""What the learnt ranker promises."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkcf.core.rank_by import RankBy
from sparkcf.dataset.cleaning.events import EventSchema
from sparkcf.dataset.profile import Schemas
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.training import choice, list_validation
from sparkcf.scoring.core.late_items import new_items
from sparkcf.scoring.core.late_users import current_users
from sparkcf.store.formats import codec
from sparkcf.store.formats.user_rows import to_rows
from tests.support import generated, hits, local_lists, shop_log

FRAMES, TEST = shop_log(900, 260)
PAIRS = FRAMES.events[["user_id", "item_id"]].astype(str).drop_duplicates()


@cache
def learnt(**settings):
    return fit_locally("spectral", FRAMES, **settings)


def validations(monkeypatch):
    """A list that gets the holdout and the pipeline of each validation of a ranker."""
    seen, validate = [], list_validation._validation

    def recorded(dataset, pipeline, *others):
        seen.append(SimpleNamespace(holdout=dataset.holdout, pipeline=pipeline))
        return validate(dataset, pipeline, *others)

    monkeypatch.setattr(list_validation, "_validation", recorded)
    return seen


def with_events(model, **columns):
    """User 0, after these late events."""
    scorer = model.pipeline.scorer
    tables = {"stored": pa.table(to_rows(model.users[:-1], scorer.task)), "events": pa.table(columns)}
    return current_users(tables, scorer, Schemas(events=EventSchema()), np.array(columns["user"][:1], object))


def test_the_reranker_beats_both_baselines_on_the_future():
    baselines = [local_lists(learnt(ranker="exposure"), rank_by=each) for each in ("relevance", "trending")]
    assert learnt().ranker["serves"] == "reranker"
    assert hits(local_lists(learnt()), TEST) > 1.1 * max(hits(each, TEST) for each in baselines)


def test_a_short_list_is_the_start_of_a_long_one_whose_scores_keep_falling():
    users = learnt().users[:40]
    short, long = (local_lists(learnt(), top_k, users) for top_k in (10, 1000))
    assert long[long["rank"] <= 10].reset_index(drop=True).equals(short)
    assert long.groupby("user_id", sort=False).size().tolist() == (260 - users.counts).tolist()
    assert (long.groupby("user_id")["score"].diff().dropna() <= 0).all() and (long["score"] > 0).all()
    assert long.merge(PAIRS).empty and not long.duplicated(["user_id", "item_id"]).any()


def test_row_order_the_block_of_users_and_storing_change_no_list():
    shuffled = fit_locally("spectral", replace(FRAMES, events=FRAMES.events.sample(frac=1, random_state=0)))
    stored = replace(shuffled, pipeline=codec.loads(codec.dumps(shuffled.pipeline)))
    lists = local_lists(learnt())
    assert local_lists(stored).equals(lists)
    assert local_lists(learnt(), users=learnt().users[7:8]).equals(lists[70:80].reset_index(drop=True))


@pytest.mark.parametrize("task", ["events", "ratings"])
def test_no_signal_that_the_reranker_learns_from_has_seen_a_held_out_row(task, monkeypatch):
    """Other items and ratings in the held-out rows leave the model and every signal as they were."""
    validated = validations(monkeypatch)
    monkeypatch.setattr(choice, "FEWEST_USERS", 10**9)
    frames = shop_log(300, 140)[0]
    rows = frames.events.drop_duplicates(["user_id", "item_id"])[["user_id", "item_id", "timestamp"]]
    rows.insert(2, "rating", 1.0 + rows["item_id"] * rows["user_id"] % 5)

    def learnt_from(rows):
        fit_locally("lcrbm", replace(frames, **{"events": None, task: rows}), epochs=2, patience=0, ranker="learnt")
        past, signals = validated[-1].pipeline, validated[-1].pipeline.signals
        weights = codec.dumps(past.scorer.predictor) if task == "events" else past.scorer.predictor.weights.hidden
        return [
            weights,
            past.exposure.item_factors,
            past.trending.shares,
            signals.trend.seen,
            signals.degrees,
            codec.dumps(signals.personal),
        ]

    before = learnt_from(rows)
    held = rows["timestamp"] > validated[0].holdout.since
    changed = rows.assign(item_id=rows["item_id"].mask(held, rows["item_id"].max() - rows["item_id"]))
    if task == "ratings":  # the scale is a fact of the whole table, so the held-out ratings only change slots
        changed = rows.assign(
            rating=rows["rating"].mask(held, pd.Series(rows["rating"][held].to_numpy()[::-1], rows.index[held]))
        )
    assert held.sum() > 100 and all(map(np.array_equal, before, learnt_from(changed)))


def test_the_reranker_neither_learns_from_a_disliked_item_nor_is_measured_on_it(monkeypatch):
    """Half the users dislike the most popular item, which is then always among their candidates."""
    examples, fit = [], choice.fit_reranker
    monkeypatch.setattr(choice, "fit_reranker", lambda *given: examples.append(given[0]) or fit(*given))
    start = FRAMES.events.sort_values("timestamp").drop_duplicates("user_id").query("user_id % 2 == 0")
    dislikes = start.assign(item_id=FRAMES.events["item_id"].mode()[0], event="dislike")
    fit_locally("spectral", replace(FRAMES, events=pd.concat([FRAMES.events, dislikes])), repeats=True)
    empty_slots = (~examples[0].features.filled).sum(1)
    assert set(empty_slots) == {0, 1} and 0.3 < empty_slots.mean() < 0.6


def test_a_baseline_is_served_if_the_reranker_does_not_beat_it(monkeypatch):
    learn = choice.fit_reranker
    monkeypatch.setattr(
        choice, "fit_reranker", lambda *given: (reranker := learn(*given))._replace(logits=-reranker.logits)
    )
    model = fit_locally("spectral", FRAMES)
    assert model.ranker["serves"] == "exposure" and model.validation == model.ranker["ndcg"]["exposure"]
    assert local_lists(model, users=model.users[:30]).equals(
        local_lists(learnt(ranker="exposure"), users=model.users[:30])
    )


@pytest.mark.parametrize(
    ("exposure", "trending", "served"),
    [(0.199, 0.1, "reranker"), (0.205, 0.1, "reranker"), (0.22, 0.1, "exposure"), (0.205, 0.202, "exposure")],
)
def test_exposure_is_served_over_the_reranker_only_for_more_than_a_standard_error(exposure, trending, served):
    noise = np.resize([-0.1, 0.1], 100)  # a standard error of 0.01
    ndcg = {RankBy.EXPOSURE: exposure + noise, RankBy.TRENDING: trending + noise, RankBy.RERANKER: np.full(100, 0.2)}
    assert choice.best_order(ndcg) == served


def test_this_mornings_events_change_the_list_and_count_once():
    model = learnt()
    user = model.users[np.flatnonzero(model.users.ids == "0")]
    before = local_lists(model, users=user)
    clicked = before["item_id"][:3].tolist()
    after = local_lists(model, users=with_events(model, user=["0"] * 3, item=clicked))
    assert not set(clicked) & set(after["item_id"]) and after["item_id"][:7].tolist() != before["item_id"][3:].tolist()
    stored = (
        FRAMES.events.query("user_id == 0")
        .astype({"user_id": str})
        .set_axis(["user", "item", "time", "kind", "amount"], axis=1)
    )
    again = with_events(model, **stored.to_dict("list"))
    np.testing.assert_equal(again.history.arrays, user.history.arrays)
    # BLAS rounds one user's state differently from a shard's.
    pd.testing.assert_frame_equal(local_lists(model, users=again), before, rtol=1e-6, atol=0)


def test_a_new_item_is_listed_for_its_attributes():
    model, described = learnt(), pd.DataFrame({"genres": ["drama"], "year": ["2000"]}, ["new"])
    wider = replace(
        model,
        pipeline=model.pipeline.with_items(new_items(model.pipeline.scorer, described, np.array([], object))),
    )
    users = with_events(wider, user=["0"], item=["new"])
    assert "new" in set(local_lists(wider, 261, users, include_seen=True)["item_id"])


def test_a_user_with_no_history_gets_what_is_trending_among_their_peers():
    rng, users = np.random.default_rng(0), np.repeat(np.arange(400), 6)
    times = rng.random(len(users))
    items = rng.integers(0, 10, len(users)) + 10 * (users % 2) + 20 * (times > 0.8)
    people = pd.DataFrame({"id": range(402), "side": ["even", "odd"] * 201, "idle": rng.choice(["x", "y"], 402)})
    events = pd.DataFrame({"user_id": users, "item_id": items, "timestamp": 1.7e9 + 1e7 * times})
    model = fit_locally("spectral", Frames(users=people, events=events), validation=0)
    tens = local_lists(model, users=model.users).assign(ten=lambda lists: lists["item_id"].astype(int) // 10)
    assert tens.groupby("user_id")["ten"].agg(set)[["400", "401", ""]].tolist() == [{2}, {3}, {2, 3}]


def test_repeats_goal_and_long_tail_each_move_the_lists_their_way():
    usual, bought = local_lists(learnt()), (TEST["event"] == "purchase").groupby(TEST["item_id"].astype(str)).mean()
    again = local_lists(learnt(repeats=True), include_seen=True)
    assert len(again.merge(PAIRS)) > 0.2 * len(again) and hits(again, TEST) > 1.2 * hits(usual, TEST)
    assert (
        local_lists(learnt(goal="purchase"))["item_id"].map(bought).mean() > 1.3 * usual["item_id"].map(bought).mean()
    )
    fame = PAIRS["item_id"].value_counts()
    assert local_lists(learnt(), long_tail=0.8)["item_id"].map(fame).mean() < 0.8 * usual["item_id"].map(fame).mean()


def test_events_beside_ratings_count_as_seen_and_good_rating_still_moves_the_lists():
    frames = generated(900, 260, 12)[0]
    model = fit_locally("bias", replace(frames, events=FRAMES.events[["user_id", "item_id"]]), ranker="learnt")
    alone = fit_locally("bias", frames)
    assert model.validation == pytest.approx(alone.validation) and model.ranker["serves"] == "reranker"
    usual, choosy = (local_lists(model, good_from=each) for each in (3.5, 4.5))
    assert usual.merge(PAIRS).empty and model.predict(choosy).mean() > model.predict(usual).mean()
