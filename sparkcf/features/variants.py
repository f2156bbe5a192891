"""Feeds that give a product's fields on one row only, and leave them blank on the rows of its variants."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools
from sparkcf.io import times, values
from sparkcf.io.product_names import PARENT, names_a_product

log = logging.getLogger(__name__)

_LEADING_COLUMNS = 3  # whatever their names, these may hold the product's id and its title
_MOST = 0.9


def product_columns(names: Iterable[str]) -> list[str]:
    """Returns the squeezed names of the columns that can show how variants belong to products."""
    return [name for place, name in enumerate(names) if place < _LEADING_COLUMNS or names_a_product(name)]


def _least_fields(parent: str) -> int:
    """Returns how many fields mark a product's row. One can be chance, unless the name says that it groups variants."""
    return 1 if names_a_product(parent) else 2


def are_product_rows(tidied: pd.DataFrame, id_column: str) -> Bools:
    """Says whether each row alone, among those of its product, has words in some columns. The index is the product.

    A row that alone has a date does not count, since that is how an old row is closed.
    """
    is_filled = tidied != ""
    is_alone = is_filled & (is_filled.groupby(level=0).transform("sum") == 1)
    fields = np.zeros(len(tidied), int)
    has_date = np.zeros(len(tidied), bool)
    for name in tidied.columns[is_alone.any()]:
        own = is_alone[name].to_numpy()
        text = tidied[name][own].reset_index(drop=True)
        if times.holds_dates(text):
            has_date |= own
        elif _holds_words(text):
            fields += own
    is_candidate = pd.Series((fields >= _least_fields(id_column)) & ~has_date, tidied.index)
    return (is_candidate & (is_candidate.groupby(level=0).transform("sum") == 1)).to_numpy()


def with_products_fields(rows: pd.DataFrame, shown: Mapping[str, str]) -> pd.DataFrame:
    """Returns the items, in which each variant also has the fields that only its product's row gave."""
    blank = [name for name in rows.columns if (rows[name] == "").mean() > 1 - _MOST]
    if not blank:
        return rows
    for parent in product_columns(rows.columns):
        products = rows[parent].where(rows[parent] != "", rows.index.to_series())
        if products.is_unique:
            continue
        others = [name for name in blank if name != parent]
        if PARENT.fullmatch(parent) and products.isin(rows.index).all():  # each product has a row under its own id
            fields = rows.loc[products.unique(), others]
        else:
            fields = _products_fields(rows[others].set_axis(products), _least_fields(parent))
        names = list(fields.columns)
        if names:
            spelt = ", ".join(shown.get(name, name) for name in names)
            log.info(f'Variants with the same "{shown.get(parent, parent)}" share the fields that one row has: {spelt}')
            return rows.assign(
                **{name: rows[name].mask(rows[name] == "", products.map(fields[name])).fillna("") for name in names}
            )
    return rows


def _products_fields(rows: pd.DataFrame, least: int) -> pd.DataFrame:
    """Returns, by product, the columns that are filled on its own row and never on a variant's."""
    products = rows.index.nunique()
    is_filled = rows != ""
    once = [name for name in rows.columns if rows.index[is_filled[name]].is_unique]
    usual = [name for name in once if is_filled[name].sum() >= _MOST * products]
    titles = [name for name in usual if _holds_words(values.tidy(rows[name][is_filled[name]]))]
    # A word that is the same for every product, such as "clearance", marks one of its variants.
    if len(titles) < least or (products > 1 and all(rows[name][is_filled[name]].nunique() == 1 for name in titles)):
        return pd.DataFrame()
    is_product = is_filled[titles[0]]
    own = [name for name in once if is_filled[name].any() and not (is_filled[name] & ~is_product).any()]
    # A number that few products have, such as a sale price, may be that of the first variant alone.
    shared = [name for name in own if name in usual or _holds_words(values.tidy(rows[name][is_filled[name]]))]
    return rows.loc[is_product, shared] if len(set(titles) & set(shared)) >= least else pd.DataFrame()


def _holds_words(text: pd.Series) -> bool:
    some = text[:200].reset_index(drop=True)
    is_word = np.isnan(values.amounts(some)) & ~some.isin([*values.FLAGS, "x"])
    return bool(is_word.mean() > 0.5 and not times.holds_dates(some))
