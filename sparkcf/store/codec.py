"""Trees of dataclasses, arrays and plain values as one npz file with a JSON index. Reading one runs no code from it."""

import io
import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparkcf.data.encoding import Attribute, Encoding
from sparkcf.data.scale import Scale
from sparkcf.models.baselines.factors import FactorPredictor, LabelFit
from sparkcf.models.baselines.neighbours import KnnPredictor
from sparkcf.models.blend import Blend
from sparkcf.models.exposure import Exposure
from sparkcf.models.rbm.machine import Architecture
from sparkcf.models.rbm.newcomers import Newcomers
from sparkcf.models.rbm.predictors import ItemSideRbm, UserSideRbm
from sparkcf.models.rbm.units import LabelUnits
from sparkcf.models.scorer import Scorer
from sparkcf.models.spectral.elimination import Coordinates
from sparkcf.models.spectral.kernels import AttributeKernel
from sparkcf.models.spectral.predictor import SpectralPredictor
from sparkcf.models.spectral.problem import Side, Solution, Units

# The only classes that a file can name. These keys and the classes' field names are the stored format: a new field
# needs a default, and a renamed one a migration.
_CLASSES: dict[str, type] = {
    "attribute": Attribute,
    "encoding": Encoding,
    "scale": Scale,
    "exposure": Exposure,
    "scorer": Scorer,
    "rbm.architecture": Architecture,
    "rbm.labels": LabelUnits,
    "rbm.newcomers": Newcomers,
    "rbm.user_side": UserSideRbm,
    "rbm.item_side": ItemSideRbm,
    "spectral": SpectralPredictor,
    "spectral.coordinates": Coordinates,
    "spectral.kernel": AttributeKernel,
    "spectral.side": Side,
    "spectral.solution": Solution,
    "spectral.units": Units,
    "factors": FactorPredictor,
    "factors.labels": LabelFit,
    "knn": KnnPredictor,
    "blend": Blend,
}
_KEYS = {kind: key for key, kind in _CLASSES.items()}


def dumps(value: Any) -> bytes:
    arrays: dict[str, Any] = {}
    index = json.dumps(_flatten(value, arrays)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, index=np.frombuffer(index, np.uint8), **arrays)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return _rebuild(json.loads(arrays["index"].tobytes()), arrays)


def _flatten(value: Any, arrays: dict[str, Any]) -> Any:
    if is_dataclass(value):
        stored = {each.name: getattr(value, each.name) for each in fields(value) if each.metadata.get("stored", True)}
        return {"is": _KEYS[type(value)], **{name: _flatten(member, arrays) for name, member in stored.items()}}
    if sp.issparse(value):
        return {"is": "csr", "parts": _flatten([value.data, value.indices, value.indptr], arrays), "shape": value.shape}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"is": "texts", "values": value.tolist()}
        arrays[name := f"array{len(arrays)}"] = value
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
        case key:
            return _CLASSES[key](**{name: _rebuild(member, arrays) for name, member in node.items()})
