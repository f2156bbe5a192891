"""An attribute table that is joined on the wrong column describes few ids, and those wrongly."""

import shlex
from collections.abc import Callable

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema
from sparkcf.io.values import canonical

CountKnown = Callable[[list[Strings]], Floats]  # how many ids of each list are in the data


def require_best_id_column(
    rows: pd.DataFrame, schema: AttributeSchema | None, described: int, known: int, count: CountKnown, share: float = 1
) -> None:
    """Refuses the id column if another one matches far more of the data's ids.

    `described` of the `known` ids have a row. `rows` is this `share` of the table.
    """
    if schema is None or schema.id_was_named or described >= 0.75 * known:
        return
    names = [name for name in rows.columns if rows[name].nunique() > 0.9 * len(rows)]
    if not names:
        return
    matched_in_sample = np.asarray(count([canonical(rows[name]).unique() for name in names]))
    matched = np.minimum(matched_in_sample / share, known)
    name = schema.shown.get(names[matched.argmax()], "")
    best = matched.max()
    if (best >= 0.9 * known and described < 0.75 * best) or (best >= 0.5 * known and described < 0.25 * best):
        other = shlex.quote(f"{schema.role}.id={name}")
        same = shlex.quote(f"{schema.role}.id={schema.id_column}")
        raise InputError(
            f'column "{schema.id_column}" of {schema.table} matches {described:,} of the {known:,} {schema.role}, but '
            f'"{name}" would match {best:,.0f}. Say which holds the ids: --set {other} (or --set {same}).'
        )


def require_best_item_column(rows: pd.DataFrame, schema: AttributeSchema | None, items: Vocabulary) -> None:
    def count(lists: list[Strings]) -> Floats:
        return np.array([items.count_known(ids) for ids in lists], float)

    require_best_id_column(rows, schema, items.count_known(rows.index.to_numpy()), len(items), count)
