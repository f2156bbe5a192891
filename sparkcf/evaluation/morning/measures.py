"""The figures of a morning report, from a sample of each version's users."""

import time
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.metrics import NDCG
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS, RATINGS
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.rows import CleanRows, sorted_ids
from sparkcf.dataset.dataset import row_count
from sparkcf.evaluation.intervals import interval
from sparkcf.evaluation.metrics import USER_GROUPS, Lister, list_metrics_of, sums_by, user_groups
from sparkcf.evaluation.morning.features import SampledFeatures, lacking_features, untimed_features
from sparkcf.io.times import date_in_words
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Lists, Request
from sparkcf.scoring.core.late_users import stored_or_blank
from sparkcf.scoring.core.request import make_request
from sparkcf.store.manifest import Manifest
from sparkcf.store.nights import Night

# The driver makes the lists, and a list's cost grows with its user's history. These keep that to about a second.
JUDGED_USERS = 1000
_JUDGED_ROWS = (300_000, 100_000)
_LOG_ROWS = (2_000_000, 20_000_000)  # a larger log spends more of the report's time on finding its users
_TOP_K = 10


@dataclass(frozen=True)
class Sample:
    """A version, with some of its users as it stores them."""

    pipeline: Pipeline
    manifest: Manifest
    users: Users
    features: SampledFeatures | None = None
    moment: float = field(default_factory=time.time)  # at which the features are read

    @property
    def scorer(self) -> Scorer:
        return self.pipeline.scorer

    @property
    def request(self) -> Request:
        """Returns what `recommend` asks of this version when it is given no option."""
        return make_request(self.manifest, self.scorer, _TOP_K)

    def lists(self, users: Users, request: Request) -> Lists:
        """Returns the version's lists. Every list of the report is made here."""
        if self.features:
            users = self.features.given_to(users, self.pipeline, self.moment)
        return self.pipeline.top_items(users, request)


def are_dated(previous: Scorer, new: Scorer) -> bool:
    return previous.clock.dated and new.clock.dated


def measured(night: Night, previous: Sample, new: Sample, compared: int) -> Night:
    """Returns the night with its figures. The lists of the new sample's first `compared` users are compared."""
    if not Vocabulary(previous.users.ids).count_known(new.users.ids):
        return replace(night, not_measured="the two versions share no user")
    if not previous.scorer.catalogue.count_known(new.scorer.item_ids[np.unique(new.users.history.items)]):
        return replace(night, not_measured="the two versions share no item")
    for sample in (previous, new):
        if lacking := lacking_features(sample.pipeline, sample.features):
            return replace(night, not_measured=f"this training's --features lacks the {', the '.join(lacking)}")
    night = replace(night, untimed_features=", ".join(untimed_features(previous.pipeline, previous.features)) or None)
    previous = replace(previous, moment=_time_of_first_new_row(previous, new))
    night = replace(night, changed=_changed_share(previous, new, compared))
    if previous.scorer.task is not new.scorer.task:
        return replace(night, not_measured="one version learnt from ratings and the other from events")
    if not are_dated(previous.scorer, new.scorer):
        return replace(night, not_measured="the rows have no dates")
    return _with_quality(night, previous, new)


def _time_of_first_new_row(previous: Sample, new: Sample) -> float:
    """Returns when the previous version's lists were first needed, or the present if no row is new."""
    if not previous.features or not are_dated(previous.scorer, new.scorer):
        return new.moment
    users = stored_or_blank(previous.users, new.users.ids, previous.scorer)
    return float(_new_rows(users, previous.scorer, new).interactions.arrays["times"].min(initial=new.moment))


def _changed_share(previous: Sample, new: Sample, compared: int) -> float | None:
    """Returns the share of the new lists' items that the user's previous list lacked, over the users who had one."""
    previous_rows = Vocabulary(previous.users.ids).numbers(new.users.ids[:compared])
    new_rows = np.flatnonzero(previous_rows != UNKNOWN)
    if not len(new_rows):
        return None
    before = previous.lists(previous.users[previous_rows[new_rows]], previous.request)
    after = new.lists(new.users[new_rows], new.request)
    was_listed = set(zip(before.rows, previous.scorer.item_ids[before.items]))
    is_new = [pair not in was_listed for pair in zip(after.rows, new.scorer.item_ids[after.items])]
    return float(np.mean(is_new)) if is_new else None


def _with_quality(night: Night, previous: Sample, new: Sample) -> Night:
    """Returns the night with what `evaluate` would give the previous version and its baseline on the new rows."""
    scorer = previous.scorer
    users = stored_or_blank(previous.users, new.users.ids, scorer)
    test = _new_rows(users, scorer, new)
    rows = test.interactions
    if rows.times is None or not len(rows.items):
        return replace(night, not_measured="there are no new rows")
    night = replace(night, first_row=date_in_words(rows.times.min()), last_row=date_in_words(rows.times.max()))
    if scorer.task is RATINGS and scorer.scale.discrete and scorer.scale.is_far(rows.ratings).any():
        return replace(night, not_measured="the new ratings are on another scale")
    request = previous.request
    wanted = _to_find(users, test, scorer, request)
    if not wanted.any():
        return replace(night, not_measured="the new rows hold nothing for its lists to find")

    log_rows = row_count(new.manifest["data"], new.manifest["task"])
    wanted &= np.isin(rows.rows, _within_budget(users, np.unique(rows.rows[wanted]), log_rows))
    ndcg_sums = partial(_ndcg_sums, users, test, wanted)
    baseline, baseline_request = _baseline(previous)
    of_lists = ndcg_sums(previous, request)
    of_baseline = ndcg_sums(baseline, baseline_request)
    lead = interval(NDCG, of_lists, of_baseline)
    assert lead, "some user has something to find"
    return replace(
        night,
        ranked_users=int(of_lists[0].sum()),
        ndcg_at_10=NDCG.value(of_lists.sum(1)),
        baseline=str(baseline_request.rank_by),
        baseline_ndcg_at_10=NDCG.value(of_baseline.sum(1)),
        lead_low=lead["low"],
        lead_high=lead["high"],
    )


def _new_rows(users: Users, scorer: Scorer, new: Sample) -> CleanRows:
    """Returns the new sample's rows that came after the previous version's, whose users and scorer these are.

    The log's very last row would be a poor cut, since one that is dated next month would hide every night until then.
    So a row is new if it follows both the usual flow of the previous rows and its own user's last one.
    """
    past = users.history.having(["ratings", "times"])
    cuts = np.full(len(users), scorer.clock.now)
    np.fmax.at(cuts, past.rows, past.arrays["times"])
    history = new.users.history
    is_new = history.arrays["times"] > cuts[history.rows]
    if scorer.task is RATINGS:
        is_new &= ~np.isnan(history.ratings)
    later = history.kept(is_new)
    items, item_ids = sorted_ids(later.items, new.scorer.item_ids)
    renumbered = Interactions.ordered(later.rows, items, (len(users), len(item_ids)), later.arrays)
    return CleanRows(users.ids, item_ids, renumbered, kinds=tuple(new.scorer.goal.kinds))


def _to_find(users: Users, test: CleanRows, scorer: Scorer, request: Request) -> Bools:
    """Says whether each new row is relevant. As in `evaluate`, newcomers count on ratings and not on events."""
    rows = test.interactions
    if scorer.task is RATINGS:
        return rows.ratings > request.good_from
    items = scorer.catalogue.numbers(test.item_ids)[rows.items]
    keys = rows.rows.astype(np.int64) * len(scorer.catalogue) + items
    is_seen = (items != UNKNOWN) & np.isin(keys, users.history.keys)
    reached = Goal(list(test.kinds), chosen=scorer.goal.chosen if test.kinds else []).reached(rows)
    has_history = users.history.counts[rows.rows] > 0
    return reached & has_history & (request.include_seen | ~is_seen)


def _within_budget(users: Users, rows: Ints, log_rows: int) -> Ints:
    """Returns as many of the first of these users as the driver has time for."""
    lengths = users.history.counts[rows]
    earlier_rows = np.cumsum(lengths) - lengths
    budget = np.interp(log_rows, _LOG_ROWS, _JUDGED_ROWS)
    return rows[earlier_rows < budget][:JUDGED_USERS]


def _baseline(sample: Sample) -> tuple[Sample, Request]:
    """Returns the version and the request that give its baseline's lists. Not every model of ratings has a trend."""
    request = replace(sample.request, long_tail=0.0)
    trending = sample.pipeline.trending
    if not trending:
        return sample, replace(request, rank_by=RankBy.POPULARITY)
    # For newcomers a version bends the trend by their attributes and by its model, which a baseline must not.
    plain = replace(trending, leading=trending.leading[:0], lifts=trending.lifts[:0, :0], weighs_ratings=False)
    order = RankBy.BUY_AGAIN if sample.scorer.task is EVENTS and request.include_seen else RankBy.TRENDING
    return replace(sample, pipeline=replace(sample.pipeline, trending=plain)), replace(request, rank_by=order)


def _ndcg_sums(users: Users, test: CleanRows, wanted: Bools, sample: Sample, request: Request) -> Floats:
    """Returns the count of judged users and the sum of their nDCG, by group of users."""
    lister = Lister(sample.scorer, sample.lists, sample.scorer.item_ids)
    judged, per_user = list_metrics_of(lister, users, test, wanted, request, [_TOP_K])
    return sums_by(user_groups(users)[judged], USER_GROUPS, per_user[NDCG.figure])
