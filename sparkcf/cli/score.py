"""`sparkcf recommend`, `predict` and `similar`."""

import json
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.cli.call import Call
from sparkcf.engine.failures import step
from sparkcf.errors import InputError
from sparkcf.model import read_contents
from sparkcf.models.registry import MODELS
from sparkcf.scoring import predict as predictions
from sparkcf.scoring import recommend as lists
from sparkcf.scoring import similar as neighbours
from sparkcf.scoring.arrivals import Arrivals
from sparkcf.scoring.job import Job, column_names
from sparkcf.scoring.recommend import require_top_k
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.summary import Tally, describe
from sparkcf.settings import RankingSettings, as_plain, build, declared
from sparkcf.store.output import Output
from sparkcf.store.ownership import SUMMARY
from sparkcf.store.version import Contents, require_arrived

_ARRIVALS = ("ratings", "users", "items")


def recommend(call: Call) -> None:
    """Write every user's top items."""
    require_top_k(call.get("top_k"))
    settings = ranking_settings(call)
    output, job = _open(call, *_ARRIVALS)
    with step(call.spark, "prepare lists"):
        request = job.request(call.get("top_k"), call.get("rank_by"), settings)
        rules = read_rules(job, *(call.table(role, job.names) for role in ("for_users", "allow", "deny")))
        tally = Tally(call.spark)
        rows = lists.recommend(job, replace(request, include_seen=call.get("include_seen")), rules, tally)
    _write(output, job, rows, tally)


def predict(call: Call) -> None:
    """Write a prediction for each pair in a table."""
    call.require("pairs")
    ranking_settings(call)
    output, job = _open(call, *_ARRIVALS)
    with step(call.spark, "prepare predictions"):
        tally = Tally(call.spark)
        rows = predictions.predict(job, call.table("pairs", job.names), call.get("probabilities"), tally)
    _write(output, job, rows, tally)


def score(call: Call) -> None:
    """`predict` when given --pairs, and otherwise `recommend`."""
    misplaced = ("for_users", "allow", "deny") if call.get("pairs") else ("probabilities",)
    if name := next(filter(call.get, misplaced), None):
        raise InputError(f"--{name.replace('_', '-')} {'does not go with' if call.get('pairs') else 'needs'} --pairs.")
    (predict if call.get("pairs") else recommend)(call)


def similar(call: Call) -> None:
    """Write the nearest items to each item."""
    require_top_k(call.get("top_k"))
    ranking_settings(call)
    output, job = _open(call, "items")
    items = len(job.scorer.item_ids)
    _write(output, job, neighbours.similar(job, call.get("top_k")), items * min(call.get("top_k"), items - 1))


def ranking_settings(call: Call) -> dict[str, Any]:
    """A config file that also serves training may hold any model's settings, which scoring passes over."""
    for_training = {name for each in MODELS.values() for name in declared(each.settings)} - set(
        declared(RankingSettings)
    )
    values = {
        **{name: value for name, value in call.file_settings.items() if name not in for_training},
        **call.assigned,
    }
    return {name: value for name, value in as_plain(build(RankingSettings, values)).items() if name in values}


def open_model(call: Call, *roles: str) -> tuple[Contents, dict[str, Any]]:
    contents = read_contents(call.spark, call.get("model"), call.get("version"))
    call.version, names = contents.manifest["version"], column_names(contents.manifest, call.names)
    return contents, {role: call.table(role, names) for role in roles}


def _open(call: Call, *arrivals: str) -> tuple[Output, Job]:
    call.require("model", "output")
    output, (contents, tables) = call.output(), open_model(call, *arrivals)
    with step(call.spark, "read the new rows"):
        return output, Job(contents, Arrivals(**tables), call.names)


def _write(output: Output, job: Job, rows: DataFrame, count: Tally | int) -> None:
    """`count` is the number of rows, or what counts them as they are computed."""
    summary = {name: job.manifest[name] for name in ("model", "version")}
    with output.staged() as place, step(rows.sparkSession, "score and write"):
        rows.write.parquet(place.uri)
        if isinstance(count, Tally):
            summary |= count.summary(job.manifest["data"]["example_user"], job.scorer.item_ids)
        require_arrived(place, summary.get("rows", count), output.target)
        (place / SUMMARY).write(json.dumps(summary, indent=1).encode())
    if "rows" in summary:
        print(describe(summary))
    print(f"Wrote {output.target}")
