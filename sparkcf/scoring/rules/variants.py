"""Which items are sizes or colours of one product, and so no alternatives to each other."""

import logging

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Sparse, Strings
from sparkcf.features.keys import key_texts
from sparkcf.io.names import squeeze
from sparkcf.io.product_names import PARENT, names_a_product
from sparkcf.io.table import TableOptions
from sparkcf.scoring.core.item_lists import Variants
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.item_values import ItemValues

log = logging.getLogger(__name__)

_NO_PRODUCT = ("", "0", "-1", "false")
# A value that more items share is a category or a placeholder.
_MOST_VARIANTS = 300
_LARGEST_SHARE = 0.5


def find_variants(job: Job) -> Variants | None:
    """Returns the variants that the items' table shows, or None if it shows none."""
    items = ItemValues(job)
    options = job.reader.options.get("items", TableOptions())
    ignored = options.ignore or []
    names = [
        name for name, spelt in items.names.items() if names_a_product(spelt) and name not in map(squeeze, ignored)
    ]
    if not names:
        return None
    blocks = []
    for name, text in items.columns(names).items():
        block = products_of(name, text, job.scorer.item_ids)
        if block.nnz:
            blocks.append(block)
            option = options.ignoring("items", [items.names[name]])
            log.info(
                f'Items that share "{items.names[name]}" are variants of one product, and not its alternatives. '
                f"To list them too: {option}"
            )
    if not blocks:
        return None
    products = sp.hstack(blocks, "csr")
    return Variants(products, sp.csr_matrix(products.T))


def products_of(name: str, text: pd.Series, item_ids: Strings) -> Sparse:
    """Returns an (items, products) matrix of the products that have several items. `text` is a column, by id."""
    product = pd.Series(key_texts(text.reindex(item_ids)), dtype=object)
    product = product.mask(product.isin(_NO_PRODUCT))
    if PARENT.fullmatch(name):
        own_ids = pd.Series(key_texts(pd.Series(item_ids)), dtype=object)
        product = product.str.removeprefix("id:").where(product.notna(), own_ids)
    sizes = product.map(product.value_counts())
    product = product[sizes.between(2, min(_MOST_VARIANTS, _LARGEST_SHARE * len(item_ids)))]
    numbers, distinct = pd.factorize(product)
    cells = product.index.to_numpy(), numbers
    return sp.csr_matrix((np.ones(len(product), bool), cells), (len(item_ids), len(distinct)))
