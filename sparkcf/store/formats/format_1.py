"""Format 1, read as format 2's records. It names no class, so it stays as it is when they change.

In format 1 every per-item array ends with one more row, for an item with no ratings and average attributes.
"""

from collections.abc import Callable
from typing import Any

from sparkcf.core.arrays import Strings
from sparkcf.io.decimal_ids import plain_decimal_ids
from sparkcf.store.formats.archive import Record

_NOW_AUTO = ("penalty", "trace", "auto"), ("strength", 0.55, None), ("patience", 5, None)


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    resumed = any(part.get("warm_start") for part in (manifest, manifest.get("spectral", {}), manifest.get("rbm", {})))
    return manifest | {"task": "ratings", "warm_start": resumed}


def continued_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """For a warm start. Three of its defaults have since become where "auto" begins."""
    return settings | {name: auto for name, old, auto in _NOW_AUTO if settings.get(name) == old}


def upgraded_parameters(tree: Record, decimal_items: bool) -> Record:
    scorer: dict[str, Any] = {**tree.values, "task": "ratings"}
    exposure, ids = scorer.pop("exposure"), scorer.pop("item_ids")
    scorer |= {name: scorer[name][:-1] for name in ("item_counts", "item_means", "item_described")}
    scorer |= {"predictor": _predictor(scorer["predictor"]), "catalogue": _vocabulary(ids, decimal_items)}
    return Record("recommender", {"scorer": Record("scorer", scorer), "exposure": exposure})


def upgraded_warm_start(tree: dict[str, Any], decimal_ids: bool) -> Record | None:
    weights = _warm_weights(tree, decimal_ids)
    return weights and Record("warm_start", {"weights": weights, "lineage": None})


def _predictor(record: Record) -> Record:
    return Record(record.kind, _PREDICTORS[record.kind](dict(record.values)))


def _spectral(old: dict[str, Any]) -> dict[str, Any]:
    items = old["solution"].values["items"]
    return old | {"solution": old["solution"].changed(items=items[:-1]), "average_row": items[-1]}


def _rbm(old: dict[str, Any]) -> dict[str, Any]:
    weights, logits = old.pop("weights"), old["architecture"].values["column_logits"]
    old["architecture"] = old["architecture"].changed(level_logits=logits[-1], column_logits=logits[:-1])
    if "item_states" in old:
        return old | {"item_states": old["item_states"][:-1]}
    return old | {"weights": _rbm_weights(weights)}


def _rbm_weights(old: dict[str, Any]) -> Record:
    return Record("rbm.weights", {"rating": old["rating"][:-1], "label": old["label"], "hidden": old["hidden"]})


_PREDICTORS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "spectral": _spectral,
    "rbm.user_side": _rbm,
    "rbm.item_side": _rbm,
    "factors": lambda old: old | {"items": old["items"][:-1]},
    "knn": lambda old: old | {"item_bias": old["item_bias"][:-1]},
    "blend": lambda old: old | {half: _predictor(old[half]) for half in ("first", "second")},
}


def _warm_weights(old: dict[str, Any], decimal_ids: bool) -> Record | None:
    if "rbm" in old:
        return Record("blend.warm_start", {half: _warm_weights(old[half], decimal_ids) for half in ("spectral", "rbm")})
    if "rating" in old:
        names = {"columns": _vocabulary(old["columns"], decimal_ids), "labels": _vocabulary(old["labels"], False)}
        return Record("rbm.warm_start", {"weights": _rbm_weights(old), **names})
    if "items" in old:
        kept = {name: old[name] for name in ("items", "user_map", "history_map", "strength_ratio")}
        catalogue, features = _vocabulary(old["item_ids"], decimal_ids), _vocabulary(old["feature_names"], False)
        return Record("spectral.warm_start", {"catalogue": catalogue, "user_features": features, **kept})
    return None


def _vocabulary(ids: Strings, decimal: bool) -> Record:
    """A decimal id was stored with its trailing zeros."""
    return Record("vocabulary", {"ids": plain_decimal_ids(ids) if decimal else ids})
