"""Format 1, read as format 2's records. It names no class, so it stays as it is when they change.

In format 1 every per-item array ends with one more row, for an item with no ratings and average attributes.
"""

from typing import Any, TypedDict, TypeVar, cast

from sparkcf.core.arrays import Floats, Strings
from sparkcf.io.decimal_text import plain_decimal_ids
from sparkcf.store.formats.archive import Record
from sparkcf.store.manifest import Manifest

V = TypeVar("V")

# Each setting whose default has since become where "auto" begins, with that default and with what now means auto.
_NOW_AUTO = [("penalty", "trace", "auto"), ("strength", 0.55, None), ("patience", 5, None)]


class _RbmWeights(TypedDict):
    rating: Floats
    label: Floats
    hidden: Floats


class _WarmWeights(_RbmWeights):
    """A file has one of these three groups of entries, or none."""

    # An RBM's, beside its weights.
    columns: Strings
    labels: Strings
    # The spectral model's.
    items: Floats
    item_ids: Strings
    feature_names: Strings
    user_map: Floats
    history_map: Floats
    strength_ratio: float
    # A blend's.
    spectral: "_WarmWeights"
    rbm: "_WarmWeights"


def upgraded_manifest(manifest: dict[str, Any]) -> Manifest:
    """Returns the manifest with the entries that format 2 added."""
    parts = [manifest, manifest.get("spectral", {}), manifest.get("rbm", {})]
    was_warm = any(part.get("warm_start") for part in parts)
    return cast(Manifest, manifest | {"task": "ratings", "warm_start": was_warm})


def continued_settings(settings: dict[str, V]) -> dict[str, V | str | None]:
    """Returns the settings that a warm start continues with, in which the old defaults have become auto."""
    return {**settings, **{name: auto for name, old, auto in _NOW_AUTO if settings.get(name) == old}}


def upgraded_parameters(tree: Record, decimal_items: bool) -> Record:
    scorer = Record("scorer", tree.values).without("exposure", "item_ids")
    scorer = scorer.changed(
        task="ratings",
        item_counts=tree["item_counts"][:-1],
        item_means=tree["item_means"][:-1],
        item_described=tree["item_described"][:-1],
        predictor=_predictor(tree["predictor"]),
        catalogue=_vocabulary(tree["item_ids"], decimal_items),
    )
    return Record("recommender", {"scorer": scorer, "exposure": tree["exposure"]})


def upgraded_warm_start(tree: _WarmWeights, decimal_ids: bool) -> Record | None:
    weights = _warm_weights(tree, decimal_ids)
    if weights is None:
        return None
    return Record("warm_start", {"weights": weights, "lineage": None})


def _predictor(old: Record) -> Record:
    match old.kind:
        case "spectral":
            items = old["solution"]["items"]
            return old.changed(solution=old["solution"].changed(items=items[:-1]), average_row=items[-1])
        case "rbm.user_side" | "rbm.item_side":
            return _rbm(old)
        case "factors":
            return old.changed(items=old["items"][:-1])
        case "knn":
            return old.changed(item_bias=old["item_bias"][:-1])
        case "blend":
            return old.changed(first=_predictor(old["first"]), second=_predictor(old["second"]))
    raise KeyError(old.kind)


def _rbm(old: Record) -> Record:
    logits = old["architecture"]["column_logits"]
    new = old.changed(architecture=old["architecture"].changed(level_logits=logits[-1], column_logits=logits[:-1]))
    if "item_states" in old.values:
        return new.without("weights").changed(item_states=old["item_states"][:-1])
    return new.changed(weights=_rbm_weights(old["weights"]))


def _rbm_weights(old: _RbmWeights) -> Record:
    return Record("rbm.weights", {"rating": old["rating"][:-1], "label": old["label"], "hidden": old["hidden"]})


def _warm_weights(old: _WarmWeights, decimal_ids: bool) -> Record | None:
    if "rbm" in old:
        spectral = _warm_weights(old["spectral"], decimal_ids)
        rbm = _warm_weights(old["rbm"], decimal_ids)
        return Record("blend.warm_start", {"spectral": spectral, "rbm": rbm})
    if "rating" in old:
        columns = _vocabulary(old["columns"], decimal_ids)
        labels = _vocabulary(old["labels"], False)
        return Record("rbm.warm_start", {"weights": _rbm_weights(old), "columns": columns, "labels": labels})
    if "items" in old:
        values = {
            "catalogue": _vocabulary(old["item_ids"], decimal_ids),
            "user_features": _vocabulary(old["feature_names"], False),
            "items": old["items"],
            "user_map": old["user_map"],
            "history_map": old["history_map"],
            "strength_ratio": old["strength_ratio"],
        }
        return Record("spectral.warm_start", values)
    return None


def _vocabulary(ids: Strings, decimal: bool) -> Record:
    """Returns the record of these ids. A decimal id was stored with its trailing zeros."""
    return Record("vocabulary", {"ids": plain_decimal_ids(ids) if decimal else ids})
