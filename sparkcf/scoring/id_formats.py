"""Ids that the model does not know: are they new, or its own in another format?"""

import logging

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.core.arrays import Strings
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

_COMPARED = 1000


def require_like_format(table: str, side: str, ids: Strings, known: Strings, shared: int, least: float = 0) -> None:
    """Of a table in which `shared` of these ids are known. More than the `least` share is fine."""
    if shared > least * len(ids) or (shared and len(ids) < 10):
        return
    unknown, theirs = pd.Series(ids[~pd.Index(ids).isin(known)][:_COMPARED]), pd.Series(known)
    # One id such as NEW-1 says little, but several, or a long number, do not match by chance.
    for respelt, least_evidence in ((_plain, 0), (_digits, 4)):
        twins = respelt(unknown).map(dict(zip(respelt(theirs), theirs)) | {"": None}).dropna()
        if len(twins) >= 0.8 * len(unknown) and respelt(twins).str.len().sum() >= least_evidence:
            raise InputError(
                f'{table} has the {side} "{unknown[twins.index[0]]}" where the model has "{twins.iloc[0]}". '
                "Make the two id formats agree."
            )
    log.warning(
        f"{len(ids) - shared:,} of the {len(ids):,} {side} ids in {table} are unknown to the model, such as "
        f'"{unknown[0]}" (its own look like "{known[0]}"). They are taken as new; if not, make the id formats agree.'
    )


def _plain(ids: pd.Series) -> pd.Series:
    return ids.str.lower().str.replace(r"^0+(?=.)|(?<=\d)\.0+$|[\W_]", "", regex=True)


def _digits(ids: pd.Series) -> pd.Series:
    """Without a prefix, such as SKU-."""
    return ids.str.lower().str.replace(r"^\D*0*(?=\d)|^\D*$", "", regex=True)


def require_like_user_format(table: str, named: DataFrame, known: DataFrame) -> None:
    """Of distinct users that are all unknown. Both frames have the column `id`."""
    some, example = [row[0] for row in named.orderBy("id").head(_COMPARED)], known.head(1)[0][0]
    # The users do not fit the driver, so only those that have the same digits come to be compared.
    digits = F.regexp_replace("id", r"^\D*0*|\.0+$|\D", "")
    wanted = named.orderBy("id").limit(_COMPARED).select(digits.alias("digits"))
    alike = known.join(wanted, digits == F.col("digits"), "left_semi").head(100 * _COMPARED)
    require_like_format(
        table, "user", np.array(some, object), np.array([example, *(row[0] for row in alike)], object), 0
    )
