"""Between objects and the records that their `stored` declarations describe."""

from typing import Any

import scipy.sparse as sp

from sparkcf.core.stored import STORED_FORMS
from sparkcf.models import drift, lineage, long_tail, registry  # noqa: F401  (importing a class declares its stored form)
from sparkcf.ranking import pipeline  # noqa: F401
from sparkcf.store.formats.archive import Record, read_archive, write_archive


def dumps(value: Any) -> bytes:
    return write_archive(_as_records(value))


def loads(content: bytes) -> Any:
    return from_records(read_archive(content))


def array_bytes(value: Any) -> int:
    def size(tree: Any) -> int:
        if isinstance(tree, Record | dict):
            return sum(map(size, (tree.values if isinstance(tree, Record) else tree).values()))
        return 2 * tree.data.nbytes if sp.issparse(tree) else getattr(tree, "nbytes", 0)

    return size(_as_records(value))


def from_records(tree: Any) -> Any:
    if isinstance(tree, Record):
        form = STORED_FORMS[tree.kind]
        return form.cls(**{form.attributes[name]: from_records(member) for name, member in tree.values.items()})
    if isinstance(tree, dict):
        return {name: from_records(member) for name, member in tree.items()}
    return list(map(from_records, tree)) if isinstance(tree, list) else tree


def _as_records(value: Any) -> Any:
    if form := next((each for each in STORED_FORMS.values() if each.cls is type(value)), None):
        return Record(form.kind, {name: _as_records(getattr(value, each)) for name, each in form.attributes.items()})
    if isinstance(value, dict):
        return {name: _as_records(member) for name, member in value.items()}
    return list(map(_as_records, value)) if isinstance(value, list) else value
