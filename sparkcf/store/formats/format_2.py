"""Format 2, read as format 3's records. Its kinds of event weigh what they did then: more, the rarer they are."""

from sparkcf.io.option_types import RememberedOptions
from sparkcf.store.formats.archive import Record
from sparkcf.store.manifest import Manifest

_ORDERS = {"mix": "reranker", "fixed weights": "retrieval"}
_SIGNALS = {"niche": "svd", "sequels": "transitions", "own": "repeats"}

_HEAVIEST_KIND = 10  # times the weight of the commonest


def upgraded_manifest(manifest: Manifest) -> Manifest:
    """Returns the manifest with the entries that format 3 added. One that has no summary of its data is damaged."""
    data = manifest.get("data")
    if not data:
        return manifest
    kinds = {"user": _kinds(data.get("user_attributes", {})), "item": _kinds(data.get("item_attributes", {}))}
    options: dict[str, RememberedOptions] = {}
    unrated = data.get("unrated")
    if unrated is not None:
        options["ratings"] = {"unrated": unrated}
    return {**manifest, "options": options, "data": {**data, "attribute_kinds": kinds}}


def upgraded_parameters(tree: Record) -> Record:
    new = Record("pipeline", {name: tree.values.get(name) for name in ("scorer", "exposure", "trending")})
    goal = tree["scorer"].values.get("goal")
    if goal:
        weights = [min(max(goal["counts"]) / count, _HEAVIEST_KIND) for count in goal["counts"]]
        new = new.changed(scorer=tree["scorer"].changed(goal=goal.changed(weights=weights)))
    learnt = tree.values.get("learnt")
    if not learnt:
        return new
    new = new.changed(serves=_order(learnt["serves"]), reranker=learnt["mix"], fallback=_order("trending"))
    signals = learnt["signals"]
    if not signals:
        return new
    personal = {_SIGNALS.get(name, name): signal for name, signal in signals["personal"].items()}
    return new.changed(signals=signals.changed(personal=personal))


def _order(name: str) -> Record:
    return Record("rank_by", {"value": _ORDERS.get(name, name)})


def _kinds(notes: dict[str, str]) -> dict[str, str]:
    """Returns each attribute's kind, which format 2 kept only as the start of its note."""
    kinds = {}
    for name, note in notes.items():
        if note.startswith("skipped"):
            kinds[name] = "skip"
        elif note.startswith("text for"):
            kinds[name] = "prose"
        else:
            kinds[name] = note.split()[0]
    return kinds
