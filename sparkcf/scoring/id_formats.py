"""Ids that the model does not know: are they new, or its own in another format?"""

import logging
import re
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Strings
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary, narrowest_type
from sparkcf.dataset.columns.ids import id_values
from sparkcf.dataset.columns.interactions import InteractionTable
from sparkcf.dataset.columns.spelling import DOTTED
from sparkcf.errors import InputError
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.expressions import column
from sparkcf.io.reader import TableReader
from sparkcf.io.roles import SIDES, Side, TableRole
from sparkcf.io.table import Table
from sparkcf.scoring.respellings import respellings
from sparkcf.store.version import ModelVersion

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Table)
_SHORT_INTEGERS = ("tinyint", "smallint", "int")


@dataclass
class KnownIds:
    """The model's users and items, and those that a job's tables have brought so far."""

    model: ModelVersion
    reader: TableReader
    brought: dict[Side, list[DataFrame]] = field(default_factory=lambda: {side: [] for side in SIDES})

    def admit(self, table: Table) -> None:
        """Refuses the table if it respells a known id. Its new ids are then known, unless it has rules or features."""
        for side, ids in self._ids_of(table).items():
            if not self._are_all_integers(side, ids):
                require_same_spelling(table, side, _as_text(ids), self.frame(side))
            only_names_ids = table.role.is_rule or table.role is TableRole.FEATURES
            if not only_names_ids and (side == "user" or table.role.has_interactions or table.role.has_attributes):
                self.brought[side].append(ids)

    def frame(self, side: Side) -> DataFrame:
        """Returns the known ids in the text column `id`, in which an id may be repeated."""
        if side == "user":
            own = self.model.users.select("user")
        else:
            own = TableReader(self.reader.spark).read(pd.DataFrame({"id": self.model.scorer.item_ids}), "items").frame
        return reduce(lambda left, right: left.union(right), map(_as_text, [own, *self.brought[side]]))

    def _ids_of(self, table: Table) -> dict[Side, DataFrame]:
        if isinstance(table, InteractionTable):
            return {side: table.frame.select(side) for side in SIDES}
        sides = [side for side in table.role.sides if self.reader.names.find(table, side)]
        return {side: table.frame.select(id_values(table, self.reader.names, side)) for side in sides}

    def _are_all_integers(self, side: Side, ids: DataFrame) -> bool:
        """Returns whether all are short integers, which have one spelling each, so that Spark need not compare them."""
        if any(frame.dtypes[0][1] == "string" for frame in (ids, *self.brought[side])):
            return False
        if side == "user":
            return self.model.manifest["data"]["narrowest_user_type"] in _SHORT_INTEGERS
        return narrowest_type(self.model.scorer.item_ids) in _SHORT_INTEGERS


def require_same_spelling(
    table: Table, side: Side, named: DataFrame, known: DataFrame, holder: str = "the model"
) -> None:
    """Refuses an unknown id that may be a known one in another spelling. Both frames have the text column `id`."""
    if table.options.exact_ids:
        return
    unknown = named.dropna().distinct().join(known, "id", "left_anti")
    if unknown.isEmpty():
        return
    # A rule brings no newcomers, so there a prefix is more likely a format than a new line of products.
    pairs = respellings(unknown, known, any_prefix=table.role.is_rule)
    if table.role.has_attributes:  # a catalogue that has a row for each spelling says that they are two
        pairs = pairs.join(named.toDF("known_id"), "known_id", "left_anti")
    if table.options.whole_ids is False:
        pairs = pairs.where(plain_decimal(F.col("id")) != plain_decimal(F.col("known_id")))
    first = pairs.orderBy("id", "known_id").head()
    if first:
        raise respelt_error(table, side, first["id"], first["known_id"], holder)


def respelt_error(table: Table, side: Side, given: str, known: str, holder: str = "the model") -> InputError:
    role = table.options_role if isinstance(table, InteractionTable) and table.options_role else table.role
    same = "make the two id formats agree"
    if re.match(DOTTED, given) and given.partition(".")[0] == known:
        same += f", or --set {role}.whole_ids=true"
    if given.strip(" ") == known:
        same = f"drop the spaces that pad it: --set {role}.trim_ids=true"
    if known.strip(" ") == given:
        same = "pad it with spaces too, or train with trim_ids=true for the tables whose ids are padded"
    return InputError(
        f'{table.name} has the {side} "{given}" where {holder} has "{known}". If they are one {side}, {same}. '
        f'If they are two: --set {role}.exact_ids=true (in Python, tables={{"{role}": {{"exact_ids": True}}}}).'
    )


def in_known_case(table: T, name: str, known: Strings) -> T:
    """Returns the table in which an item that differs from just one known item by letter case is that one.

    Codes that were typed by hand differ so every day, which must not stop a job that only reads what was bought.
    """
    if table.options.exact_ids or dict(table.frame.dtypes)[name] != "string":
        return table
    given = pd.Series(distinct_ids(table.frame.select(column(name)), MOST_ITEMS), dtype=object)
    given = given[~given.isin(known)]
    by_lower_case = pd.Series(known, pd.Series(known, dtype=object).str.lower())
    twins = given.str.lower().map(by_lower_case[~by_lower_case.index.duplicated(keep=False)]).dropna()
    if twins.empty:
        return table
    pairs = table.frame.sparkSession.createDataFrame(
        list(zip(given[twins.index], twins)), "_given string, _known string"
    )
    frame = table.frame.join(pairs, column(name) == F.col("_given"), "left")
    return replace(table, frame=frame.withColumn(name, F.coalesce("_known", column(name))).drop("_given", "_known"))


def distinct_ids(ids: DataFrame, most: int) -> Strings:
    """Returns, as text, up to so many of the distinct values in a frame of one column."""
    rows = collect(ids.toDF("id").dropna().distinct().limit(most))
    if not rows:
        return np.zeros(0, object)
    _, texts = factorize(rows["id"])
    return texts


def warn_of_unknown_items(table: str, items: Strings, catalogue: Vocabulary) -> None:
    """Warns if most items are unknown. They may be from another system of ids, which no spelling shows."""
    unknown = items[catalogue.numbers(items) == UNKNOWN]
    if len(unknown) > len(items) / 2:
        log.warning(
            f"{len(unknown):,} of the {len(items):,} item ids in {table} are unknown to the model, such as "
            f'"{unknown[0]}" (its own look like "{catalogue.ids[0]}"). They are taken as new.'
        )


def _as_text(ids: DataFrame) -> DataFrame:
    return ids.toDF("id").select(F.col("id").cast("string"))
