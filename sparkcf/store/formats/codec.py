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
    """Returns about how many bytes the value's arrays take."""
    return _array_bytes(_as_records(value))


def from_records(tree: Any) -> Any:
    if isinstance(tree, Record):
        form = STORED_FORMS[tree.kind]
        return form.cls(**{form.attributes[name]: from_records(member) for name, member in tree.values.items()})
    if isinstance(tree, dict):
        return {name: from_records(member) for name, member in tree.items()}
    return list(map(from_records, tree)) if isinstance(tree, list) else tree


def _array_bytes(tree: Any) -> int:
    if isinstance(tree, Record):
        return _array_bytes(tree.values)
    if isinstance(tree, dict):
        return sum(map(_array_bytes, tree.values()))
    if sp.issparse(tree):
        return 2 * tree.data.nbytes  # the indices take as much as the values
    return getattr(tree, "nbytes", 0)


def _as_records(value: Any) -> Any:
    for form in STORED_FORMS.values():
        if form.cls is type(value):
            members = {name: _as_records(getattr(value, attribute)) for name, attribute in form.attributes.items()}
            return Record(form.kind, members)
    if isinstance(value, dict):
        return {name: _as_records(member) for name, member in value.items()}
    return list(map(_as_records, value)) if isinstance(value, list) else value
