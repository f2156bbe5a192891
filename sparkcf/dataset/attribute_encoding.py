"""The users' and the items' tables, as the units that models read."""

from typing import NamedTuple

import pandas as pd

from sparkcf.core.numerics.sparse import rows_or_blank
from sparkcf.core.users import Items
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.features.attributes import AttributeSchema, sample
from sparkcf.features.encoding import Encoding
from sparkcf.features.fitting import Reading, fit_encoding
from sparkcf.features.kernels import KernelRoot


class EncodedTable(NamedTuple):
    encoding: Encoding
    readings: dict[str, Reading]  # by column

    @property
    def notes(self) -> dict[str, str]:
        return {name: reading.note for name, reading in self.readings.items()}

    @property
    def kinds(self) -> dict[str, str]:
        return {name: reading.kind for name, reading in self.readings.items()}


def encoded_table(rows: pd.DataFrame, schema: AttributeSchema | None, max_categories: int) -> EncodedTable:
    """Returns the encoding that fits a sample of the rows. A table that was not given has an empty one."""
    if schema is None:
        return EncodedTable(Encoding(), {})
    encoding, readings = fit_encoding(sample(rows), schema, max_categories)
    return EncodedTable(encoding, readings)


def encoded_items(
    catalogue: Vocabulary, rows: pd.DataFrame, encoding: Encoding, tag_encoding: Encoding, kernel: KernelRoot
) -> Items:
    """Returns the catalogue's items with their units. An item that has no row has none."""
    row_of_item = Vocabulary(rows.index.to_numpy()).numbers(catalogue.ids)
    labels = rows_or_blank(encoding.encode(rows), row_of_item)
    tags = labels if tag_encoding == encoding else rows_or_blank(tag_encoding.encode(rows), row_of_item)
    return Items(catalogue, labels, kernel.rows(catalogue.ids), tags)
