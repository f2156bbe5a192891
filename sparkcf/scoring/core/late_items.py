"""Items that arrive after training. They join the end of the catalogue, and the parameters stay as they are."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.arrays import Strings
from sparkcf.core.numerics.sparse import rows_or_blank
from sparkcf.core.users import Items
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.profile import require_catalogue_fits
from sparkcf.features.attributes import AttributeSchema, clean_attributes
from sparkcf.features.variants import product_columns, with_products_fields
from sparkcf.models.scorer import Scorer


def new_items(scorer: Scorer, described: pd.DataFrame, *named: Strings) -> Items | None:
    """Returns the items that the catalogue lacks, among those that are described or that late rows name."""
    ids = np.concatenate([described.index.to_numpy(), *named])
    new_ids = np.unique(ids[scorer.catalogue.numbers(ids) == UNKNOWN])
    if not len(new_ids):
        return None
    require_catalogue_fits(len(scorer.catalogue) + len(new_ids))
    rows = Vocabulary(described.index.to_numpy()).numbers(new_ids)
    labels = rows_or_blank(scorer.item_encoding.encode(described), rows)
    tags = rows_or_blank(scorer.tag_encoding.encode(described), rows)
    kernel = np.zeros((len(new_ids), scorer.item_kernel_width), np.float32)
    return Items(Vocabulary(new_ids), labels, kernel, tags)


def item_attribute_names(scorer: Scorer) -> list[str]:
    """Returns the columns of the items' table that the model reads."""
    return [attribute.name for attribute in (*scorer.item_encoding.attributes, *scorer.tag_encoding.attributes)]


def described_items(rows: pa.Table | None, schema: AttributeSchema | None, names: Collection[str]) -> pd.DataFrame:
    """Returns, by id, those of the named columns that the rows have. A variant's blanks come from its product."""
    if rows is None or schema is None:
        return clean_attributes(None, None)
    rows = rows.select(columns_to_read(rows.column_names, names))
    present = [column.removeprefix("attribute_") for column in rows.column_names[1:]]
    only_for_products = [name for name in present if name not in names]
    overrides = {**schema.overrides, **dict.fromkeys(only_for_products, "skip")}
    cleaned = clean_attributes(rows, replace(schema, overrides=overrides))
    return with_products_fields(cleaned, schema.shown).drop(columns=only_for_products, errors="ignore")


def columns_to_read(columns: list[str], names: Collection[str]) -> list[str]:
    """Returns the id's column, those of the named attributes, and those that say which items are one product."""
    by_name = {column.removeprefix("attribute_"): column for column in columns if column != "id"}
    wanted = {*names, *product_columns(list(by_name))}
    return ["id", *(column for name, column in by_name.items() if name in wanted)]
