"""From `--cap COLUMN=N` and the items' raw values to what the rankers need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Sparse
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.errors import InputError
from sparkcf.features.encoding import Attribute
from sparkcf.features.separators import separator_of
from sparkcf.features.words import plain_text
from sparkcf.io.column_names import squeeze
from sparkcf.ranking.rules.rules import Caps
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.item_values import ItemValues, filled_sample
from sparkcf.scoring.rules.rule import ListRules, Rule


def _parse(groups: list[list[str]]) -> dict[str, Any]:
    """A flag beats the config file's cap on the same column."""
    return {name: count for texts in groups for name, count in _parse_group(texts).items()}


def _parse_group(texts: Sequence[str]) -> dict[str, Any]:
    caps: dict[str, Any] = {}
    for text in texts:
        name, equals, count = (part.strip() for part in text.rpartition("="))
        if not (name and equals) or name in caps:
            raise InputError(f'--cap takes COLUMN=N, such as brand=2, once for each column, and not "{text}".')
        caps[name] = int(count) if count.isdecimal() else count
    return _checked(caps)


def _checked(caps: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(caps, Mapping | None):
        raise InputError(f'cap is {caps!r}, but must be a dict such as {{"brand": 2}}.')
    for name, count in (caps or {}).items():
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
            raise InputError(
                f'the cap on "{name}" is {count!r}, but must be a whole number, at least 1. To bar items, use --deny.'
            )
    return dict(caps or {})


def _apply(job: Job, caps: Mapping[str, int], rules: ListRules) -> None:
    if not _checked(caps):
        return
    columns, blocks, limits = (items := ItemValues(job)).columns(list(map(squeeze, caps))), [], []
    for name, count in caps.items():
        if squeeze(name) not in columns:
            raise items.lacking("--cap", name)
        members = _members(job, items, squeeze(name), columns[squeeze(name)])
        if not members.nnz:
            raise InputError(f'no item of the model has a value of "{name}" to cap. Give them with --items.')
        blocks.append(members[:, members.getnnz(0) > count])  # a rarer value can never be full
        limits.append(np.full(blocks[-1].shape[1], min(count, MOST_TOP_K + 1)))
    rules.caps = Caps(sp.hstack(blocks, "csr"), np.concatenate(limits))


def _members(job: Job, items: ItemValues, name: str, text: pd.Series) -> Sparse:
    """(items, values), from a column's text by id. A path counts whole, or else its root would fill every list."""
    kind, trained = items.kind(name, text), items.trained.get(name)
    attribute, text = Attribute(name, "set" if kind == "path" else "category"), plain_text(text)
    if kind == "set":
        separator = trained.separator if trained and trained.kind == "set" else separator_of(filled_sample(text))
        attribute = Attribute(name, "set", separator=separator)
    parts = attribute.parts(text.reset_index(drop=True))
    numbers, (codes, distinct) = job.scorer.catalogue.numbers(text.index.to_numpy())[parts.index], pd.factorize(parts)
    known, shape = numbers != UNKNOWN, (len(job.scorer.catalogue), len(distinct))
    return sp.csr_matrix((np.ones(known.sum(), np.float32), (numbers[known], codes[known])), shape)


CAP = Rule(
    "COLUMN=N",
    "at most N items of a list share a value of this attribute; it can be repeated",
    "genres=1",
    _parse,
    _apply,
)
