"""Reading the tables that arrive after training: users, items, ratings and events."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkcf.backends.frames import collect
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Items
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.cleaning.join_check import require_best_item_column
from sparkcf.dataset.columns.attributes import attribute_rows
from sparkcf.dataset.columns.interactions import InteractionTable, as_events, as_ratings
from sparkcf.dataset.columns.unrated import set_apart
from sparkcf.dataset.inputs import later_event_rows, rating_rows
from sparkcf.dataset.profile import Schemas
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema, clean_attributes
from sparkcf.features.encoding import Encoding
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.table import Table
from sparkcf.models.scorer import Scorer
from sparkcf.scoring.core.block import LATE_EVENTS, LATE_RATINGS, LATE_USERS
from sparkcf.scoring.core.late_items import columns_to_read, described_items, item_attribute_names, new_items
from sparkcf.scoring.core.schemas import schemas_as_trained, with_trained_sets
from sparkcf.scoring.id_formats import distinct_ids, in_known_case, warn_of_unknown_items
from sparkcf.store.manifest import Manifest

log = logging.getLogger(__name__)

_MOST_ITEM_ROWS = 4 * MOST_ITEMS  # an item may have a row for each of its values


class PreparedRows(NamedTuple):
    """The late tables, in the form that the core takes."""

    new_items: Items | None
    frames: dict[str, DataFrame]  # by their names in a block, to be sharded by user
    schemas: Schemas  # how to read the frames' cells
    tables: list[Table]  # as they were understood, for the checks of ids


@dataclass(frozen=True)
class LateRows:
    ratings: Table | None = None
    users: Table | None = None
    items: Table | None = None
    events: Table | None = None

    def prepare(self, scorer: Scorer, names: ColumnNames, manifest: Manifest) -> PreparedRows:
        """Finds each table's columns, and collects the items that are new."""
        ratings, events = self._ratings_and_events(scorer, names, manifest)
        described = self._described_items(scorer, names)
        known = scorer.catalogue
        if len(described):
            known = Vocabulary(np.union1d(scorer.item_ids, described.index))

        frames = {}
        schemas = Schemas()
        if ratings:
            ratings = in_known_case(ratings, "item", known.ids)
            frames[LATE_RATINGS], schemas.ratings = rating_rows(ratings, manifest["settings"]["duplicates"])
        if events:
            events = in_known_case(events, "item", known.ids)
            frames[LATE_EVENTS], schemas.events = later_event_rows(events, manifest)

        named_items = []
        for name, table in ((LATE_RATINGS, ratings), (LATE_EVENTS, events)):
            if table:
                ids = distinct_ids(frames[name].select("item"), MOST_ITEMS + 1)
                warn_of_unknown_items(table.name, ids, known)
                named_items.append(ids)

        if self.users:
            frame, schemas.users = _attribute_rows(self.users, names, scorer.user_encoding)
            trained = {f"attribute_{attribute.name}" for attribute in scorer.user_encoding.attributes}
            frames[LATE_USERS] = frame.select("id", *(name for name in frame.columns if name in trained))
        return PreparedRows(
            new_items=new_items(scorer, described, *named_items),
            frames=frames,
            schemas=schemas_as_trained(schemas, scorer),
            tables=[table for table in (self.users, self.items, ratings, events) if table],
        )

    def _ratings_and_events(
        self, scorer: Scorer, names: ColumnNames, manifest: Manifest
    ) -> tuple[InteractionTable | None, InteractionTable | None]:
        """Returns both tables with their columns found. A row of the ratings that has none is an event."""
        if self.ratings and scorer.task is EVENTS:
            raise InputError(f"this model learnt from events alone, so give {self.ratings.name} as --events.")
        ratings = as_ratings(as_trained(self.ratings, "ratings", manifest), names) if self.ratings else None
        events = as_events(as_trained(self.events, "events", manifest), names) if self.events else None
        if ratings:
            return set_apart(ratings, events)
        return None, events

    def _described_items(self, scorer: Scorer, names: ColumnNames) -> pd.DataFrame:
        """Returns, by id, the columns of --items that the model reads."""
        if not self.items:
            return clean_attributes(None, None)
        frame, schema = _attribute_rows(self.items, names, scorer.item_encoding)
        schema = with_trained_sets(schema, scorer.item_encoding)
        described = collected_items(frame, schema, item_attribute_names(scorer))
        _require_best_id_column(self.items, names, described, scorer.catalogue)
        return described


def as_trained(table: Table, role: str, manifest: Manifest) -> Table:
    """Returns the table with the options that the training table of that role had."""
    return table.as_trained(manifest["options"].get(role, {}))


def collected_items(frame: DataFrame, schema: AttributeSchema, names: Collection[str]) -> pd.DataFrame:
    """Returns, by id, those of the named columns that the table has."""
    rows = collect(frame.select(columns_to_read(frame.columns, names)).limit(_MOST_ITEM_ROWS + 1))
    if rows and rows.num_rows > _MOST_ITEM_ROWS:
        raise InputError(
            f"{schema.table} has over {_MOST_ITEM_ROWS:,} rows, the limit when scoring. Give new items only."
        )
    return described_items(rows, schema, names)


def _require_best_id_column(table: Table, names: ColumnNames, described: pd.DataFrame, catalogue: Vocabulary) -> None:
    """Refuses a whole catalogue whose ids are mostly unknown, if another of its columns holds the known ones."""
    if len(described) < len(catalogue) / 2:
        return
    if catalogue.count_known(described.index.to_numpy()) >= 0.75 * len(catalogue):
        return
    frame, schema = attribute_rows(table, names)
    id_columns = [name for name in schema.shown if name.endswith("id")]
    require_best_item_column(collected_items(frame.dropDuplicates(["id"]), schema, id_columns), schema, catalogue)


def _attribute_rows(table: Table, names: ColumnNames, encoding: Encoding) -> tuple[DataFrame, AttributeSchema]:
    """Returns the table's rows and schema, with a warning if it lacks columns that training had."""
    frame, schema = attribute_rows(table, names)
    missing = [attribute.name for attribute in encoding.attributes if attribute.name not in schema.shown]
    if missing:
        log.warning(
            f"{table.name} lacks columns that the model was trained with, which count as blank for a new id: "
            f"{', '.join(missing)}."
        )
    return frame, schema
