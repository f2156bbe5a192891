"""The container of every format: one npz file with a JSON index. Reading one runs no code from it."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp


@dataclass(frozen=True)
class Record:
    """A node of the tree. Its values are records, arrays, sparse matrices, dicts, lists and JSON's own."""

    kind: str
    values: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def without(self, *names: str) -> "Record":
        return Record(self.kind, {name: value for name, value in self.values.items() if name not in names})

    def changed(self, **values: Any) -> "Record":
        return Record(self.kind, self.values | values)


def write_archive(tree: Any) -> bytes:
    arrays: dict[str, np.ndarray] = {}
    index = json.dumps(_flatten(tree, arrays)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, index=np.frombuffer(index, np.uint8), **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def read_archive(source: bytes | Path) -> Any:
    with np.load(io.BytesIO(source) if isinstance(source, bytes) else source, allow_pickle=False) as arrays:
        return _rebuild(json.loads(arrays["index"].tobytes()), arrays)


def _flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Returns the value as JSON, in which a name stands for each array. The arrays are added to `arrays`."""
    if isinstance(value, Record):
        return {"is": value.kind, **{name: _flatten(member, arrays) for name, member in value.values.items()}}
    if sp.issparse(value):
        return {"is": "csr", "parts": _flatten([value.data, value.indices, value.indptr], arrays), "shape": value.shape}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"is": "texts", "values": value.tolist()}
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"is": "array", "name": name}
    if isinstance(value, dict):
        return {"is": "dict", "values": {name: _flatten(member, arrays) for name, member in value.items()}}
    if isinstance(value, list):
        return [_flatten(member, arrays) for member in value]
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(node: Any, arrays: Any) -> Any:
    if isinstance(node, list):
        return [_rebuild(member, arrays) for member in node]
    if not isinstance(node, dict):
        return node
    match node.pop("is"):
        case "array":
            return arrays[node["name"]]
        case "texts":
            return np.array(node["values"], object)
        case "csr":
            return sp.csr_matrix(tuple(_rebuild(node["parts"], arrays)), tuple(node["shape"]))
        case "dict":
            return {name: _rebuild(member, arrays) for name, member in node["values"].items()}
        case kind:
            return Record(kind, {name: _rebuild(member, arrays) for name, member in node.items()})
