"""From `--cap COLUMN=N` and the items' raw values to what the rankers need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Sparse
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.dataset.columns.attributes import attribute_rows
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema, guess_kind, sample
from sparkcf.features.encoding import Attribute
from sparkcf.features.separators import separator_of
from sparkcf.io import values
from sparkcf.io.column_names import squeeze
from sparkcf.io.table import Table
from sparkcf.ranking.rules import Caps
from sparkcf.scoring.job import Job
from sparkcf.scoring.late_rows import collected_items, with_trained_sets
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
    """Where --items and the training's table both describe an item, --items counts."""
    if not _checked(caps):
        return
    stored, (late, schema) = job.model.item_rows(), _late_values(job, job.late_rows.items, list(map(squeeze, caps)))
    blocks, limits = [], []
    for name, count in caps.items():
        columns = [rows[squeeze(name)] for rows in (late, stored) if rows is not None and squeeze(name) in rows]
        if not columns:
            raise _no_such_column(job, name, stored, schema)
        text = pd.concat(columns)
        members = _members(job, values.tidy(text[~text.index.duplicated()]), squeeze(name), schema)
        if not members.nnz:
            raise InputError(f'no item of the model has a value of "{name}" to cap. Give them with --items.')
        blocks.append(members[:, members.getnnz(0) > count])  # a rarer value can never be full
        limits.append(np.full(blocks[-1].shape[1], min(count, MOST_TOP_K)))
    rules.caps = Caps(sp.hstack(blocks, "csr"), np.concatenate(limits))


def _late_values(job: Job, table: Table | None, names: list[str]) -> tuple[pd.DataFrame | None, AttributeSchema | None]:
    if table is None:
        return None, None
    frame, schema = attribute_rows(table, job.names)
    present = [column for name in dict.fromkeys(names) if (column := f"attribute_{name}") in frame.columns]
    return collected_items(frame.select("id", *present), with_trained_sets(schema, job.scorer.item_encoding)), schema


def _members(job: Job, text: pd.Series, name: str, schema: AttributeSchema | None) -> Sparse:
    """(items, values), from tidied text by id."""
    attribute = next((each for each in job.scorer.item_encoding.attributes if each.name == name), None)
    declared = schema.overrides.get(name) if schema else None
    if declared in ("set", "category") or not attribute or attribute.kind != "set":
        some = sample(text[text != ""].to_frame()).iloc[:, 0].reset_index(drop=True)
        kind = declared or (attribute.kind if attribute else len(some) and guess_kind(some))
        attribute = (
            Attribute(name, "set", separator=separator_of(some)) if kind == "set" else Attribute(name, "category")
        )
    parts = attribute.parts(text.reset_index(drop=True))
    items, (codes, distinct) = job.scorer.catalogue.numbers(text.index.to_numpy())[parts.index], pd.factorize(parts)
    known, shape = items != UNKNOWN, (len(job.scorer.catalogue), len(distinct))
    return sp.csr_matrix((np.ones(known.sum(), np.float32), (items[known], codes[known])), shape)


def _no_such_column(job: Job, name: str, stored: pd.DataFrame | None, schema: AttributeSchema | None) -> InputError:
    if stored is None and schema is None:
        return InputError(
            f'this model stores no values of its items, so --cap cannot read "{name}". '
            "Give a table that has that column with --items (in Python, items=)."
        )
    known = [] if stored is None else list(job.manifest["data"]["item_attributes"])
    known += [each for each in schema.shown.values() if each != schema.id_column] if schema else []
    return InputError(f"{unknown_name('column to cap,', name, set(known))} Any other must come with --items.")


CAP = Rule(
    "COLUMN=N",
    "at most N items of a list share a value of this attribute; it can be repeated",
    "genres=1",
    _parse,
    _apply,
)
