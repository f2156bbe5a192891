"""The items' values as text, for the rules that read them. Those of --items go before the model's."""

from collections.abc import Collection

import pandas as pd
from pyspark.sql import DataFrame

from sparkcf.dataset.columns.attributes import attribute_rows
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema
from sparkcf.io.column_names import squeeze
from sparkcf.scoring.job import Job
from sparkcf.scoring.late_rows import collected_items, with_trained_sets


class ItemValues:
    def __init__(self, job: Job) -> None:
        self._job, self._stored, table = job, job.model.item_rows(), job.late_rows.items
        self._late: DataFrame | None = None
        self.schema: AttributeSchema | None = None
        if table:
            self._late, self.schema = attribute_rows(table, job.names)
        late = [each for each in self.schema.shown.values() if each != self.schema.id_column] if self.schema else []
        stored = [] if self._stored is None else list(job.manifest["data"]["item_attributes"])
        self.names = {squeeze(name): name for name in (*stored, *late)}  # as the user spells them

    def columns(self, names: Collection[str]) -> dict[str, pd.Series]:
        """By squeezed name, each indexed by id."""
        tables = [self._stored]
        if self._late and self.schema:
            present = [column for name in dict.fromkeys(names) if (column := f"attribute_{name}") in self._late.columns]
            schema = with_trained_sets(self.schema, self._job.scorer.item_encoding)
            tables.insert(0, collected_items(self._late.select("id", *present), schema))
        found = {name: [rows[name] for rows in tables if rows is not None and name in rows] for name in names}
        joined = {name: pd.concat(parts) for name, parts in found.items() if parts}
        return {name: text[~text.index.duplicated()] for name, text in joined.items()}

    def lacking(self, flag: str, name: str) -> InputError:
        if self._stored is None and self.schema is None:
            return InputError(
                f'this model stores no values of its items, so {flag} cannot read "{name}". '
                "Give a table that has that column with --items (in Python, items=)."
            )
        return InputError(
            f"{unknown_name(f'column for {flag},', name, set(self.names.values()))} Any other must come with --items."
        )
