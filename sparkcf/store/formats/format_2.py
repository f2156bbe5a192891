"""Format 2, read as format 3's records. Its kinds of event weigh what they did then: more, the rarer they are."""

from typing import Any

from sparkcf.store.formats.archive import Record

_ORDERS = {"mix": "reranker", "fixed weights": "retrieval"}
_SIGNALS = {"niche": "svd", "sequels": "transitions", "own": "repeats"}


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    if not (data := manifest.get("data")):
        return manifest
    kinds = {
        side: {name: _kind(note) for name, note in data.get(f"{side}_attributes", {}).items()}
        for side in ("user", "item")
    }
    options = {} if data.get("unrated") is None else {"ratings": {"unrated": data["unrated"]}}
    return manifest | {"options": options, "data": data | {"attribute_kinds": kinds}}


def upgraded_parameters(tree: Record) -> Record:
    new: dict[str, Any] = {name: tree.values.get(name) for name in ("scorer", "exposure", "trending")}
    if goal := new["scorer"].values.get("goal"):
        weights = [min(max(goal.values["counts"]) / count, 10) for count in goal.values["counts"]]
        new["scorer"] = new["scorer"].changed(goal=goal.changed(weights=weights))
    if learnt := tree.values.get("learnt"):
        serves, signals = learnt.values["serves"], learnt.values["signals"]
        new |= {"serves": _order(serves), "reranker": learnt.values["mix"], "fallback": _order("trending")}
        if signals:
            personal = {_SIGNALS.get(name, name): each for name, each in signals.values["personal"].items()}
            new["signals"] = signals.changed(personal=personal)
    return Record("pipeline", new)


def _order(name: str) -> Record:
    return Record("rank_by", {"value": _ORDERS.get(name, name)})


def _kind(note: str) -> str:
    """Format 2 kept an attribute's kind only as the start of its note."""
    return "skip" if note.startswith("skipped") else "prose" if note.startswith("text for") else note.split()[0]
