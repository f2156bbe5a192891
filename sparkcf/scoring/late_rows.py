"""Rows that arrive after training: new users, ratings, events and items. The parameters stay as they are."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import DataFrame

from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Bools, Strings
from sparkcf.core.interactions import Interactions
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.numerics.sparse import kept_entries, row_numbers, rows_or_blank
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Items, Users, stacked
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.events import clean_events
from sparkcf.dataset.cleaning.join_check import require_best_item_column
from sparkcf.dataset.cleaning.ratings import clean_ratings
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.dataset.columns.attributes import attribute_rows
from sparkcf.dataset.columns.interactions import as_events, as_ratings
from sparkcf.dataset.columns.unrated import set_apart
from sparkcf.dataset.inputs import later_event_rows, rating_rows
from sparkcf.dataset.profile import Schemas, require_catalogue_fits
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema, clean_attributes
from sparkcf.features.encoding import Encoding
from sparkcf.features.variants import product_columns, with_products_fields
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.table import Table
from sparkcf.models.scorer import Scorer
from sparkcf.scoring.id_formats import in_known_case, warn_of_unknown_items
from sparkcf.store.formats.user_rows import from_rows
from sparkcf.store.manifest import Manifest

log = logging.getLogger(__name__)

_MOST_ITEM_ROWS = 4 * MOST_ITEMS  # an item may have a row for each of its values


@dataclass(frozen=True)
class LateRows:
    ratings: Table | None = None
    users: Table | None = None
    items: Table | None = None
    events: Table | None = None

    def prepare(
        self, scorer: Scorer, names: ColumnNames, manifest: Manifest
    ) -> tuple[Items | None, dict[str, DataFrame], Schemas, list[Table]]:
        """Any new items, the frames to shard by user, how to read those, and the tables as they were understood."""
        if self.ratings and scorer.task is EVENTS:
            raise InputError(f"this model learnt from events alone, so give {self.ratings.name} as --events.")
        ratings = as_ratings(as_trained(self.ratings, "ratings", manifest), names) if self.ratings else None
        events = as_events(as_trained(self.events, "events", manifest), names) if self.events else None
        if ratings:
            ratings, events = set_apart(ratings, events)
        frames, described = {}, clean_attributes(None, None)
        schemas: dict[str, Any] = {}
        if self.items:
            frame, item_schema = _attribute_rows(self.items, names, scorer.item_encoding)
            read = [each.name for each in (*scorer.item_encoding.attributes, *scorer.tag_encoding.attributes)]
            described = collected_items(frame, item_schema, read)
            _require_best_id_column(self.items, names, described, scorer.catalogue)
        known = Vocabulary(np.union1d(scorer.item_ids, described.index)) if len(described) else scorer.catalogue
        if ratings:
            ratings = in_known_case(ratings, "item", known.ids)
            frames["ratings"], schema = rating_rows(ratings, manifest["settings"]["duplicates"])
            two_values = (scorer.scale.low, scorer.scale.high) if scorer.scale.two_valued else None
            schemas["ratings"] = replace(schema, repeats=replace(schema.repeats, two_values=two_values))
        if events:
            events = in_known_case(events, "item", known.ids)
            frames["events"], schemas["events"] = later_event_rows(events, manifest)
        ids = [np.array([], object)]
        for role, frame in frames.items():
            if schemas[role].day_first is None:  # one morning's dates cannot show it
                schemas[role] = replace(schemas[role], day_first=scorer.clock.day_first)
            seen = collect(frame.select("item").dropna().distinct().limit(MOST_ITEMS + 1))
            if seen:
                ids.append(factorize(seen["item"])[1])
                warn_of_unknown_items(schemas[role].table, ids[-1], known)
        if self.users:
            frame, schemas["users"] = _attribute_rows(self.users, names, scorer.user_encoding)
            frames["users"] = _with_only(frame, [each.name for each in scorer.user_encoding.attributes])
        tables = [table for table in (self.users, self.items, ratings, events) if table]
        return new_items(scorer, described, np.concatenate(ids)), frames, Schemas(**schemas), tables


def as_trained(table: Table, role: str, manifest: Manifest) -> Table:
    return table.as_trained(manifest["options"].get(role, {}))


def collected_items(frame: DataFrame, schema: AttributeSchema, names: Collection[str]) -> pd.DataFrame:
    """Returns, by id, those of the named columns that the table has."""
    present = [name.removeprefix("attribute_") for name in frame.columns[1:]]
    others = [name for name in product_columns(present) if name not in names]
    rows = collect(_with_only(frame, [*names, *others]).limit(_MOST_ITEM_ROWS + 1))
    if rows and rows.num_rows > _MOST_ITEM_ROWS:
        raise InputError(
            f"{schema.table} has over {_MOST_ITEM_ROWS:,} rows, the limit when scoring. Give new items only."
        )
    cleaned = clean_attributes(rows, replace(schema, overrides={**schema.overrides, **dict.fromkeys(others, "skip")}))
    return with_products_fields(cleaned, schema.shown).drop(columns=others, errors="ignore")


def _with_only(frame: DataFrame, names: Collection[str]) -> DataFrame:
    return frame.select("id", *(each for each in frame.columns[1:] if each.removeprefix("attribute_") in names))


def _require_best_id_column(table: Table, names: ColumnNames, described: pd.DataFrame, catalogue: Vocabulary) -> None:
    """Only a table that is about as long as the catalogue, and mostly unknown, can fail it."""
    if len(described) >= len(catalogue) / 2 > catalogue.count_known(described.index.to_numpy()) / 1.5:
        frame, schema = attribute_rows(table, names)
        ids = [name for name in schema.shown if name.endswith("id")]
        require_best_item_column(collected_items(frame.dropDuplicates(["id"]), schema, ids), schema, catalogue)


def new_items(scorer: Scorer, described: pd.DataFrame, rated: Strings) -> Items | None:
    """Those that the catalogue lacks, with their attributes."""
    ids = np.concatenate([described.index.to_numpy(), rated])
    if not len(new := np.unique(ids[scorer.catalogue.numbers(ids) == UNKNOWN])):
        return None
    require_catalogue_fits(len(scorer.catalogue) + len(new))
    rows = Vocabulary(described.index.to_numpy()).numbers(new)
    labels, tags = (rows_or_blank(each.encode(described), rows) for each in (scorer.item_encoding, scorer.tag_encoding))
    return Items(Vocabulary(new), labels, np.zeros((len(new), scorer.item_kernel_width), np.float32), tags)


def current_users(tables: dict[str, pa.Table], scorer: Scorer, schemas: Schemas, wanted: Strings | None) -> Users:
    """The `wanted` users, or everyone in the shard, with their late rows folded in. Unknown ids are blank."""
    stored, late = from_rows(tables.get("stored"), scorer), clean_ratings(tables.get("ratings"), schemas.ratings)
    events, described = (
        clean_events(tables.get("events"), schemas.events),
        clean_attributes(tables.get("users"), schemas.users),
    )
    if fault := late.time_fault or events.time_fault:
        raise InputError(fault)
    changed = Vocabulary(
        np.unique(
            np.concatenate([late.user_ids, events.user_ids, events.disliked.user_ids, described.index.to_numpy()])
        )
    )
    if wanted is None:
        if not len(changed):
            return stored
        wanted = np.union1d(stored.ids, changed.ids)
    numbers, nobody = Vocabulary(stored.ids).numbers(wanted), scorer.with_states(scorer.blank_user())
    users = replace(stacked([stored, nobody])[np.where(numbers == UNKNOWN, len(stored), numbers)], ids=wanted)
    rows = np.flatnonzero(changed.numbers(wanted) != UNKNOWN)
    if not len(rows):
        return users
    updated = _with_late_rows(users[rows], late, events, scorer)
    updated = _with_late_attributes(updated, described, scorer.user_encoding)
    order = np.arange(len(users))
    order[rows] = len(users) + np.arange(len(rows))
    return stacked([users, scorer.with_states(updated)])[order]


def _with_late_attributes(users: Users, described: pd.DataFrame, encoding: Encoding) -> Users:
    """A described user gets the table's values, and keeps the stored ones of the columns that it lacks."""
    numbers = Vocabulary(described.index.to_numpy()).numbers(users.ids)
    is_given = np.array([each.name in described.columns for each in encoding.attributes for _ in each.units()], bool)
    stored = sp.csr_matrix(users.labels)
    is_replaced = (numbers != UNKNOWN)[row_numbers(stored.indptr)] & is_given[stored.indices]
    labels = kept_entries(stored, ~is_replaced) + rows_or_blank(encoding.encode(described), numbers)
    return replace(users, labels=labels)


def _with_late_rows(users: Users, ratings: CleanRows, events: CleanRows, scorer: Scorer) -> Users:
    """A rating replaces the stored one unless it is older. An event that is stored already counts once."""
    if (outside := scorer.scale.is_far(ratings.interactions.ratings)).any():
        raise InputError(
            f"--ratings holds the rating {ratings.interactions.ratings[outside][0]:g}, but the model was trained on "
            f"{scorer.scale}. Put the new ratings on that scale."
        )
    old, known = users.history, Vocabulary(users.ids)
    tables = ratings, events, events.disliked
    rated, seen, dislikes = (rows.renumbered(known, scorer.catalogue, scorer.goal) for rows in tables)
    rated = rated.kept(~_are_outdated(rated, old))
    history = old.kept(np.isnan(old.ratings) | ~np.isin(old.keys, rated.keys))
    seen = seen.kept(~are_stored(seen, old))
    for new in (rated, seen):
        history = history.beside(new.as_latest() if scorer.clock.ordered else new)
    return scorer.task.with_dislikes(users, history, dislikes)


def _are_outdated(ratings: Interactions, history: Interactions) -> Bools:
    """Per rating: whether the history has a later one of that pair. One with no time is never outdated."""
    if ratings.times is None or history.times is None:
        return np.zeros(len(ratings.items), bool)
    stored_times = pd.Series(history.times, history.keys)[~np.isnan(history.ratings)]
    return ratings.times < stored_times.reindex(ratings.keys).to_numpy()


def are_stored(events: Interactions, history: Interactions) -> Bools:
    """Per event: whether the history has one of that pair, time and kind."""

    def moments(rows: Interactions) -> pd.MultiIndex:
        whole = rows.having(["ratings", "times", "kinds"]).arrays
        # To the millisecond, since two spellings of one time may round differently.
        return pd.MultiIndex.from_arrays(
            [rows.keys, np.floor(np.nan_to_num(whole["times"]) * 1e3 + 0.01), whole["kinds"]]
        )

    return moments(events).isin(moments(history.kept(np.isnan(history.ratings))))


def _attribute_rows(table: Table, names: ColumnNames, encoding: Encoding) -> tuple[DataFrame, AttributeSchema]:
    frame, schema = attribute_rows(table, names)
    trained = [attribute.name for attribute in encoding.attributes]
    if missing := [name for name in trained if name not in schema.shown]:
        log.warning(
            f"{table.name} lacks columns that the model was trained with, which count as blank for a new id: "
            f"{', '.join(missing)}."
        )
    return frame, with_trained_sets(schema, encoding)


def with_trained_sets(schema: AttributeSchema, encoding: Encoding) -> AttributeSchema:
    """A column that was a set in training may have a row for each value, without being declared again."""
    sets = {attribute.name: "set" for attribute in encoding.attributes if attribute.kind == "set"}
    return replace(schema, overrides={**sets, **schema.overrides})
