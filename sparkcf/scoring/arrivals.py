"""Rows that arrive after training: new users, their latest ratings, and new items. The parameters stay as they are."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import DataFrame

from sparkcf.arrays import Strings
from sparkcf.data.attributes import AttributeRules, clean_attributes
from sparkcf.data.columns import ColumnNames
from sparkcf.data.encoding import Encoding
from sparkcf.data.inputs import attribute_rows, rating_rows
from sparkcf.data.limits import MOST_ITEMS
from sparkcf.data.options import Table
from sparkcf.data.ratings import Ratings, clean_ratings
from sparkcf.data.survey import Rules, require_catalogue_fits
from sparkcf.data.users import Items, Users, places, rows_or_blank, sorted_csr, stacked
from sparkcf.engine.batches import row_numbers
from sparkcf.engine.parcels import factorize
from sparkcf.engine.routing import collect
from sparkcf.errors import InputError
from sparkcf.models.scorer import Scorer, blank_users
from sparkcf.store.user_rows import from_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrivals:
    ratings: Table | None = None
    users: Table | None = None
    items: Table | None = None

    def prepare(
        self, scorer: Scorer, names: ColumnNames, duplicates: str | None
    ) -> tuple[Items | None, dict[str, DataFrame], Rules | None]:
        """Any new items, the frames to route by user, and the rules to clean them by."""
        frames, rating_rules, user_rules = {}, None, None
        described = clean_attributes(None, None)
        if self.items:
            frame, item_rules = _attribute_rows(self.items, names, scorer.item_encoding)
            described = clean_attributes(collect(frame.limit(MOST_ITEMS + 1)), item_rules)
        ids = described.index.to_numpy()
        if self.ratings:
            frames["ratings"], rating_rules = rating_rows(self.ratings, names, duplicates)
            if scorer.scale.two_valued:
                rating_rules = replace(rating_rules, two_values=(scorer.scale.low, scorer.scale.high))
            rated = collect(frames["ratings"].select("item").dropna().distinct().limit(MOST_ITEMS + 1))
            ids = np.concatenate([ids, factorize(rated["item"])[1]]) if rated else ids
        if self.users:
            frames["users"], user_rules = _attribute_rows(self.users, names, scorer.user_encoding)
        new, items = np.unique(ids[places(scorer.item_ids, ids) < 0]), None
        if len(new):
            require_catalogue_fits(len(scorer.item_ids) + len(new))
            labels = rows_or_blank(scorer.item_encoding.encode(described), places(described.index.to_numpy(), new))
            items = Items(new, labels, np.zeros((len(new), scorer.item_kernel_width), np.float32))
        return items, frames, Rules(rating_rules, user_rules) if frames else None  # type: ignore[arg-type]


def current_users(tables: dict[str, pa.Table], scorer: Scorer, rules: Rules | None, wanted: Strings | None) -> Users:
    """The `wanted` users, or everyone in the parcel, with what has arrived folded in. Unknown ids are blank."""
    stored = from_rows(tables.get("stored"), scorer)
    ratings = clean_ratings(tables.get("ratings"), rules.ratings) if rules else None
    described = clean_attributes(tables.get("users"), rules.users if rules else None)
    changed = np.union1d(ratings.user_ids if ratings else stored.ids[:0], described.index.to_numpy())
    if wanted is None:
        if not len(changed):
            return stored
        wanted = np.union1d(stored.ids, changed)
    nobody = scorer.with_states(blank_users(np.array([""], object), scorer))
    users = replace(stacked([stored, nobody])[places(stored.ids, wanted) % (len(stored) + 1)], ids=wanted)
    rows = np.flatnonzero(places(changed, wanted) >= 0)
    if not len(rows) or not ratings:
        return users
    updated = _with_ratings(users[rows], ratings, scorer)
    found = places(described.index.to_numpy(), updated.ids)
    labels = sp.vstack([updated.labels, scorer.user_encoding.encode(described)], "csr")
    updated = replace(updated, labels=labels[np.where(found < 0, np.arange(len(rows)), len(rows) + found)])
    order = np.arange(len(users))
    order[rows] = len(users) + np.arange(len(rows))
    return stacked([users, scorer.with_states(updated)])[order]


def _with_ratings(users: Users, new: Ratings, scorer: Scorer) -> Users:
    """A new rating of an item replaces the user's old one."""
    scale, old = scorer.scale, users.ratings
    if (outside := scale.is_far(new.values)).any():
        raise InputError(
            f"--ratings holds the rating {new.values[outside][0]:g}, but the model was trained on {scale}. "
            "Put the new ratings on that scale."
        )
    new_rows = places(users.ids, new.user_ids)[new.users]
    mine = new_rows >= 0
    rows = np.concatenate([new_rows[mine], row_numbers(old.indptr)])
    items = np.concatenate([places(scorer.item_ids, new.item_ids)[new.items][mine], old.indices])
    _, first = np.unique(rows * old.shape[1] + items, return_index=True)
    values = np.concatenate([new.values[mine], old.data])
    return replace(users, ratings=sorted_csr(rows[first], items[first], values[first], old.shape))


def _attribute_rows(table: Table, names: ColumnNames, encoding: Encoding) -> tuple[DataFrame, AttributeRules]:
    frame, rules = attribute_rows(table, names)
    trained = [attribute.name for attribute in encoding.attributes]
    if missing := [name for name in trained if name not in rules.shown]:
        log.warning(
            f"{table.name} lacks columns that the model was trained with, which count as blank: {', '.join(missing)}."
        )
    return frame.select("id", *(f"attribute_{name}" for name in trained if name not in missing)), rules
