"""The items' values, for the rules that read them. Those of --items go before the model's."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkcf.dataset.columns.attributes import attribute_rows
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema, sample
from sparkcf.features.column_types import column_type, declared_kind, guess_kind
from sparkcf.features.words import plain_text
from sparkcf.io.names import squeeze
from sparkcf.io.table import TableOptions
from sparkcf.scoring.core.schemas import with_trained_sets
from sparkcf.scoring.job import Job
from sparkcf.scoring.late_rows import collected_items


class ItemValues:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._has_stored = job.version.read_item_rows is not None
        self._late: DataFrame | None = None
        self.schema: AttributeSchema | None = None
        late = []
        if job.late_rows.items:
            self._late, self.schema = attribute_rows(job.late_rows.items, job.names)
            late = [name for name in self.schema.shown.values() if name != self.schema.id_column]
        stored = list(job.manifest["data"]["item_attributes"]) if self._has_stored else []
        self.names = {squeeze(name): name for name in (*stored, *late)}  # as the user spells them
        self.trained = {each.name: each for each in job.scorer.item_encoding.attributes}
        self.arrays = {*job.manifest["data"].get("item_arrays", ()), *(self.schema.arrays if self.schema else ())}
        options = job.reader.options.get("items", TableOptions())
        self._stored_schema = AttributeSchema(
            "the model's items table",
            "items",
            shown=self.names,
            overrides={squeeze(name): kind for name, kind in options.attributes.items()},
            day_first=options.day_first,
            decimal=options.decimal,
        )
        self._late_columns: dict[str, pd.Series] = {}

    def columns(self, names: Collection[str]) -> dict[str, pd.Series]:
        """Returns the text of those columns that exist, by squeezed name, each indexed by id."""
        self._collect(names)
        found = {name: [text for text, _ in self._sources(name)] for name in names}
        return {name: _joined(parts) for name, parts in found.items() if parts}

    def kind(self, name: str, text: pd.Series) -> str:
        """Returns the kind that is declared now, or else the one that training chose or would choose."""
        return self.known_kind(name) or guess_kind(filled_sample(text), name in self.arrays)

    def known_kind(self, name: str) -> str | None:
        """Returns the kind that is declared now, or else the one that training chose, if it read the column."""
        declared = declared_kind(name, self._stored_schema)
        if declared and declared != "skip":
            return declared
        return self.trained[name].kind if name in self.trained else None

    def parsed(self, name: str, kind: str) -> pd.Series:
        """Returns a column's numbers, or its dates in seconds, by id. Each table may spell them in its own way."""
        parts = []
        trained = self.trained.get(name)
        for text, schema in self._sources(name):
            if schema is self._stored_schema and trained and trained.kind == kind:
                schema = replace(
                    schema, day_first=trained.day_first, decimal=None if trained.thousands else schema.decimal
                )
            attribute = column_type(name, kind, filled_sample(text), schema, trained)
            codes, distinct = pd.factorize(text)
            parts.append(pd.Series(attribute.parsed(plain_text(pd.Series(distinct)))[codes], text.index, np.float64))
        return _joined(parts)

    def _collect(self, names: Collection[str]) -> None:
        if self._late and self.schema and set(names) - self._late_columns.keys():
            schema = with_trained_sets(self.schema, self._job.scorer.item_encoding)
            self._late_columns |= dict(collected_items(self._late, schema, names).items())

    def _sources(self, name: str) -> list[tuple[pd.Series, AttributeSchema]]:
        sources = []
        if self.schema and name in self._late_columns:
            sources.append((self._late_columns[name], self.schema))
        stored_items = self._job.stored_items
        if stored_items is not None and name in stored_items:
            stored = stored_items[name]
            is_replaced = stored.index.isin(sources[0][0].index if sources else [])
            sources.append((stored[~is_replaced], self._stored_schema))
        return sources

    def lacking(self, flag: str, name: str) -> InputError:
        if self.schema and self._late and self._late.isEmpty():
            return InputError(f'{self.schema.table} has no rows, so {flag} cannot read "{name}". Check its export.')
        if not self._has_stored and self.schema is None:
            return InputError(
                f'this model stores no values of its items, so {flag} cannot read "{name}". '
                "Give a table that has that column with --items (in Python, items=)."
            )
        return InputError(
            f"{unknown_name(f'column for {flag},', name, set(self.names.values()))} Any other must come with --items."
        )


def filled_sample(text: pd.Series) -> pd.Series:
    """Returns the cells that training would judge a column by."""
    some = plain_text(sample(text.to_frame()).iloc[:, 0])
    return some[some != ""].reset_index(drop=True)


def _joined(parts: list[pd.Series]) -> pd.Series:
    return pd.concat([part for part in parts if len(part)] or parts)
