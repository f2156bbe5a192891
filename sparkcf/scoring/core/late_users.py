"""Users as they are now: their stored rows, and the ratings, events and attributes that arrived after training."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools, Floats, Strings
from sparkcf.core.interactions import NO_KIND, Interactions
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
    described = clean_attributes(block[LATE_USERS], schemas.users) if LATE_USERS in block else None
    if fault := ratings.time_fault or events.time_fault:
        raise InputError(fault)

    named = [ratings.user_ids, events.user_ids, events.disliked.user_ids]
    if described is not None:
        named.append(described.index.to_numpy())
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
    if described is not None:
        updated = _with_late_attributes(updated, described, scorer.user_encoding)
    updated = scorer.with_states(updated)
    if len(updated) == len(users):
        return updated
    order = np.arange(len(users))
    order[changed_rows] = len(users) + np.arange(len(updated))
    return stacked([users, updated])[order]


def are_stored(events: Interactions, history: Interactions) -> Bools:
    """Returns for each event whether the history has one of that pair, time and kind."""
    may_match = np.isnan(history.ratings) & np.isin(history.keys, events.keys)
    if not may_match.any():
        return np.zeros(len(events.items), bool)
    stored = np.sort(_pair_kind_and_time(history.kept(may_match)), kind="stable")
    late = _pair_kind_and_time(events)
    return stored.take(stored.searchsorted(late), mode="clip") == late


def stored_or_blank(stored: Users, ids: Strings, scorer: Scorer) -> Users:
    """Returns a user for each id, who is blank if none is stored."""
    if np.array_equal(stored.ids, ids):
        return stored
    numbers = Vocabulary(stored.ids).numbers(ids)
    rows = np.where(numbers == UNKNOWN, len(stored), numbers)
    everyone = stacked([stored, scorer.visitor]) if len(stored) else scorer.visitor
    return replace(everyone[rows], ids=ids)


def _with_late_history(users: Users, late_ratings: CleanRows, late_events: CleanRows, scorer: Scorer) -> Users:
    """Returns the users with these rows. A rating replaces an older one, and an event that is stored counts once."""
    vocabulary = Vocabulary(users.ids)
    history = users.history
    if len(late_ratings.user_ids):
        _require_on_scale(late_ratings.interactions, scorer)
        ratings = late_ratings.renumbered(vocabulary, scorer.catalogue, scorer.goal)
        ratings = ratings.kept(~_are_outdated(ratings, history))
        is_replaced = ~np.isnan(history.ratings) & np.isin(history.keys, ratings.keys)
        history = _followed_by(history.kept(~is_replaced), ratings, scorer)
    if len(late_events.user_ids):
        events = late_events.renumbered(vocabulary, scorer.catalogue, scorer.goal)
        history = _followed_by(history, events.kept(~are_stored(events, history)), scorer)
    dislikes = late_events.disliked.renumbered(vocabulary, scorer.catalogue, scorer.goal)
    return scorer.task.with_dislikes(users, history, dislikes)


def _followed_by(history: Interactions, late: Interactions, scorer: Scorer) -> Interactions:
    return history.beside(late.with_untimed_last() if scorer.clock.ordered else late)


def _with_late_attributes(users: Users, described: pd.DataFrame, encoding: Encoding) -> Users:
    """Returns the users with the table's values. They keep the stored ones of the columns that it lacks."""
    has_column = np.array([attribute.name in described.columns for attribute in encoding.attributes], bool)
    if not has_column.any():
        return users
    numbers = Vocabulary(described.index.to_numpy()).numbers(users.ids)
    is_described = numbers != UNKNOWN
    is_given = np.repeat(has_column, encoding.widths)
    stored = users.labels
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
    rated = history.kept(~np.isnan(history.ratings))
    if ratings.times is None or rated.times is None or not len(rated.items):
        return np.zeros(len(ratings.items), bool)
    places = np.minimum(rated.keys.searchsorted(ratings.keys), len(rated.items) - 1)
    return (rated.keys[places] == ratings.keys) & (ratings.times < rated.times[places])


def _pair_kind_and_time(events: Interactions) -> Floats:
    """Returns each event as a complex number, which numpy sorts and searches by both its parts."""
    arrays = events.having(["ratings", "times", "kinds"]).arrays
    # Two spellings of one time may round differently, so finer parts do not count.
    milliseconds = np.floor(np.nan_to_num(arrays["times"]) * 1e3 + 0.01)
    packed = (events.keys * (NO_KIND + 1) + arrays["kinds"]).astype(complex)
    packed.imag = milliseconds
    return packed
