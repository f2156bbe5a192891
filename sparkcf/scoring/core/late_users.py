"""Users as they are now: their stored rows, and the ratings, events and attributes that arrived after training."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Strings
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import kept_entries, row_numbers, rows_or_blank
from sparkcf.core.users import Users, stacked
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.events import clean_events
from sparkcf.dataset.cleaning.ratings import clean_ratings
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.dataset.profile import Schemas
from sparkcf.errors import InputError
from sparkcf.features.attributes import clean_attributes
from sparkcf.features.encoding import Encoding
from sparkcf.models.scorer import Scorer
from sparkcf.scoring.core.block import LATE_EVENTS, LATE_RATINGS, LATE_USERS, STORED, Block
from sparkcf.store.formats.user_rows import from_rows


def current_users(block: Block, scorer: Scorer, schemas: Schemas, wanted: Strings | None) -> Users:
    """Returns the wanted users, or everyone in the block, with their late rows folded in. Unknown ids are blank."""
    stored = from_rows(block.get(STORED), scorer)
    ratings = clean_ratings(block.get(LATE_RATINGS), schemas.ratings)
    events = clean_events(block.get(LATE_EVENTS), schemas.events)
    described = clean_attributes(block.get(LATE_USERS), schemas.users)
    if fault := ratings.time_fault or events.time_fault:
        raise InputError(fault)

    named = [ratings.user_ids, events.user_ids, events.disliked.user_ids, described.index.to_numpy()]
    changed = Vocabulary(np.unique(np.concatenate(named)))
    if wanted is None:
        if not len(changed):
            return stored
        wanted = np.union1d(stored.ids, changed.ids)
    users = stored_or_blank(stored, wanted, scorer)

    changed_rows = np.flatnonzero(changed.numbers(wanted) != UNKNOWN)
    if not len(changed_rows):
        return users
    updated = _with_late_history(users[changed_rows], ratings, events, scorer)
    updated = _with_late_attributes(updated, described, scorer.user_encoding)
    updated = scorer.with_states(updated)
    order = np.arange(len(users))
    order[changed_rows] = len(users) + np.arange(len(updated))
    return stacked([users, updated])[order]


def are_stored(events: Interactions, history: Interactions) -> Bools:
    """Returns for each event whether the history has one of that pair, time and kind."""
    stored_events = history.kept(np.isnan(history.ratings))
    return _pair_time_and_kind(events).isin(_pair_time_and_kind(stored_events))


def stored_or_blank(stored: Users, ids: Strings, scorer: Scorer) -> Users:
    """Returns a user for each id, who is blank if none is stored."""
    blank = scorer.with_states(scorer.blank_user())
    numbers = Vocabulary(stored.ids).numbers(ids)
    rows = np.where(numbers == UNKNOWN, len(stored), numbers)
    return replace(stacked([stored, blank])[rows], ids=ids)


def _with_late_history(users: Users, late_ratings: CleanRows, late_events: CleanRows, scorer: Scorer) -> Users:
    """Returns the users with these rows. A rating replaces an older one, and an event that is stored counts once."""
    _require_on_scale(late_ratings.interactions, scorer)
    vocabulary = Vocabulary(users.ids)
    ratings = late_ratings.renumbered(vocabulary, scorer.catalogue, scorer.goal)
    events = late_events.renumbered(vocabulary, scorer.catalogue, scorer.goal)
    dislikes = late_events.disliked.renumbered(vocabulary, scorer.catalogue, scorer.goal)

    stored = users.history
    ratings = ratings.kept(~_are_outdated(ratings, stored))
    events = events.kept(~are_stored(events, stored))
    is_replaced = ~np.isnan(stored.ratings) & np.isin(stored.keys, ratings.keys)
    history = stored.kept(~is_replaced)
    for late in (ratings, events):
        history = history.beside(late.with_untimed_last() if scorer.clock.ordered else late)
    return scorer.task.with_dislikes(users, history, dislikes)


def _with_late_attributes(users: Users, described: pd.DataFrame, encoding: Encoding) -> Users:
    """Returns the users with the table's values. They keep the stored ones of the columns that it lacks."""
    numbers = Vocabulary(described.index.to_numpy()).numbers(users.ids)
    is_described = numbers != UNKNOWN
    column_of_unit = [attribute.name for attribute in encoding.attributes for _ in attribute.units()]
    is_given = np.array([name in described.columns for name in column_of_unit], bool)
    stored = sp.csr_matrix(users.labels)
    is_replaced = is_described[row_numbers(stored.indptr)] & is_given[stored.indices]
    labels = kept_entries(stored, ~is_replaced) + rows_or_blank(encoding.encode(described), numbers)
    return replace(users, labels=labels)


def _require_on_scale(late: Interactions, scorer: Scorer) -> None:
    outside = late.ratings[scorer.scale.is_far(late.ratings)]
    if len(outside):
        raise InputError(
            f"--ratings holds the rating {outside[0]:g}, but the model was trained on "
            f"{scorer.scale}. Put the new ratings on that scale."
        )


def _are_outdated(ratings: Interactions, history: Interactions) -> Bools:
    """Returns for each rating whether the history has a later one of that pair. One with no time is never outdated."""
    if ratings.times is None or history.times is None:
        return np.zeros(len(ratings.items), bool)
    stored_times = pd.Series(history.times, history.keys)[~np.isnan(history.ratings)]
    return ratings.times < stored_times.reindex(ratings.keys).to_numpy()


def _pair_time_and_kind(events: Interactions) -> pd.MultiIndex:
    arrays = events.having(["ratings", "times", "kinds"]).arrays
    # Two spellings of one time may round differently, so finer parts do not count.
    milliseconds = np.floor(np.nan_to_num(arrays["times"]) * 1e3 + 0.01)
    return pd.MultiIndex.from_arrays([events.keys, milliseconds, arrays["kinds"]])
