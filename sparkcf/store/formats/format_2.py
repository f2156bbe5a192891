"""Format 2, read as format 3's records. Its kinds of event weigh what they did then: more, the rarer they are."""

from typing import Any

from sparkcf.store.formats.archive import Record


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    unrated = manifest.get("data", {}).get("unrated")
    return manifest | {"options": {} if unrated is None else {"ratings": {"unrated": unrated}}}


def upgraded_parameters(tree: Record) -> Record:
    scorer = tree.values["scorer"]
    if not (goal := scorer.values.get("goal")):
        return tree
    counts = goal.values["counts"]
    goal = Record(goal.kind, goal.values | {"weights": [min(max(counts) / count, 10) for count in counts]})
    return Record(tree.kind, tree.values | {"scorer": Record(scorer.kind, scorer.values | {"goal": goal})})
