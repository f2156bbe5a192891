"""Rows that arrive after training: new users, their latest ratings, and new items. The parameters stay as they are."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import DataFrame

from sparkcf.core.arrays import Strings
from sparkcf.core.interactions import Interactions, joined_arrays
from sparkcf.core.sparse import rows_or_blank
from sparkcf.core.users import Items, Users, stacked
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.data.attributes import AttributeSchema, clean_attributes
from sparkcf.data.columns import ColumnNames
from sparkcf.data.encoding import Encoding
from sparkcf.data.inputs import attribute_rows, rating_rows
from sparkcf.data.limits import MOST_ITEMS
from sparkcf.data.options import Table
from sparkcf.data.profile import Schemas, require_catalogue_fits
from sparkcf.data.ratings import CleanRows, RatingSchema, clean_ratings
from sparkcf.engine.shard_tables import factorize
from sparkcf.engine.spark_runner import collect
from sparkcf.errors import InputError
from sparkcf.models.scorer import Scorer
from sparkcf.store.user_rows import from_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LateRows:
    ratings: Table | None = None
    users: Table | None = None
    items: Table | None = None

    def prepare(
        self, scorer: Scorer, names: ColumnNames, duplicates: str | None
    ) -> tuple[Items | None, dict[str, DataFrame], Schemas]:
        """Any new items, the frames to shard by user, and how to read those."""
        frames, rating_schema, user_schema = {}, RatingSchema(), None
        described = clean_attributes(None, None)
        if self.items:
            frame, item_schema = _attribute_rows(self.items, names, scorer.item_encoding)
            described = clean_attributes(collect(frame.limit(MOST_ITEMS + 1)), item_schema)
        ids = np.array([], object)
        if self.ratings:
            frames["ratings"], rating_schema = rating_rows(self.ratings, names, duplicates)
            if scorer.scale.two_valued:
                repeats = replace(rating_schema.repeats, two_values=(scorer.scale.low, scorer.scale.high))
                rating_schema = replace(rating_schema, repeats=repeats)
            rated = collect(frames["ratings"].select("item").dropna().distinct().limit(MOST_ITEMS + 1))
            ids = factorize(rated["item"])[1] if rated else ids
        if self.users:
            frames["users"], user_schema = _attribute_rows(self.users, names, scorer.user_encoding)
        return new_items(scorer, described, ids), frames, Schemas(rating_schema, user_schema)


def new_items(scorer: Scorer, described: pd.DataFrame, rated: Strings) -> Items | None:
    """Those that the catalogue lacks, with their attributes."""
    ids = np.concatenate([described.index.to_numpy(), rated])
    if not len(new := np.unique(ids[scorer.catalogue.numbers(ids) == UNKNOWN])):
        return None
    require_catalogue_fits(len(scorer.catalogue) + len(new))
    labels = rows_or_blank(scorer.item_encoding.encode(described), Vocabulary(described.index.to_numpy()).numbers(new))
    return Items(Vocabulary(new), labels, np.zeros((len(new), scorer.item_kernel_width), np.float32))


def current_users(tables: dict[str, pa.Table], scorer: Scorer, schemas: Schemas, wanted: Strings | None) -> Users:
    """The `wanted` users, or everyone in the shard, with their late rows folded in. Unknown ids are blank."""
    stored, late = from_rows(tables.get("stored"), scorer), clean_ratings(tables.get("ratings"), schemas.ratings)
    described = clean_attributes(tables.get("users"), schemas.users)
    changed = Vocabulary(np.union1d(late.user_ids, described.index.to_numpy()))
    if wanted is None:
        if not len(changed):
            return stored
        wanted = np.union1d(stored.ids, changed.ids)
    numbers, nobody = Vocabulary(stored.ids).numbers(wanted), scorer.with_states(scorer.blank_user())
    users = replace(stacked([stored, nobody])[np.where(numbers == UNKNOWN, len(stored), numbers)], ids=wanted)
    rows = np.flatnonzero(changed.numbers(wanted) != UNKNOWN)
    if not len(rows):
        return users
    updated = _with_late_rows(users[rows], late, scorer)
    numbers = Vocabulary(described.index.to_numpy()).numbers(updated.ids)
    labels = sp.vstack([updated.labels, scorer.user_encoding.encode(described)], "csr")
    updated = replace(updated, labels=labels[np.where(numbers == UNKNOWN, np.arange(len(rows)), len(rows) + numbers)])
    order = np.arange(len(users))
    order[rows] = len(users) + np.arange(len(rows))
    return stacked([users, scorer.with_states(updated)])[order]


def _with_late_rows(users: Users, late: CleanRows, scorer: Scorer) -> Users:
    """A new rating of an item replaces the user's old one."""
    scale, old, numbers = scorer.scale, users.interactions, Vocabulary(users.ids).numbers(late.user_ids)
    if (outside := scale.is_far(late.interactions.ratings)).any():
        raise InputError(
            f"--ratings holds the rating {late.interactions.ratings[outside][0]:g}, but the model was trained on "
            f"{scale}. Put the new ratings on that scale."
        )
    new = late.interactions[np.flatnonzero(numbers != UNKNOWN)]
    rows = np.concatenate([numbers[numbers != UNKNOWN][new.rows], old.rows])
    items = np.concatenate([scorer.catalogue.numbers(late.item_ids)[new.items], old.items])
    _, first = np.unique(rows * old.item_count + items, return_index=True)
    arrays = {name: values[first] for name, values in joined_arrays([new, old]).items()}
    return replace(users, interactions=Interactions.of(rows[first], items[first], old.shape, arrays))


def _attribute_rows(table: Table, names: ColumnNames, encoding: Encoding) -> tuple[DataFrame, AttributeSchema]:
    frame, schema = attribute_rows(table, names)
    trained = [attribute.name for attribute in encoding.attributes]
    if missing := [name for name in trained if name not in schema.shown]:
        log.warning(
            f"{table.name} lacks columns that the model was trained with, which count as blank: {', '.join(missing)}."
        )
    return frame.select("id", *(f"attribute_{name}" for name in trained if name not in missing)), schema
