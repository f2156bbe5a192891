"""`sparkcf recommend`, `predict` and `similar`."""

import json
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.cli.call import Call
from sparkcf.engine.failures import step
from sparkcf.errors import InputError
from sparkcf.model import Model, read_contents
from sparkcf.models.registry import MODELS
from sparkcf.scoring.job import column_names
from sparkcf.scoring.recommend import require_top_k
from sparkcf.scoring.summary import describe
from sparkcf.settings import RankingSettings, as_plain, build, declared
from sparkcf.store.output import Output

_ARRIVALS = ("ratings", "users", "items")


def recommend(call: Call) -> None:
    """Write every user's top items."""
    require_top_k(call.get("top_k"))
    settings = ranking_settings(call)
    output, model, tables = _open(call, *_ARRIVALS, "for_users", "allow", "deny")
    options = {name: call.get(name) for name in ("top_k", "rank_by", "include_seen")}
    _write(output, model, model.recommend(**options, **tables, **settings))


def predict(call: Call) -> None:
    """Write a prediction for each pair in a table."""
    call.require("pairs")
    ranking_settings(call)
    output, model, tables = _open(call, *_ARRIVALS, "pairs")
    _write(output, model, model.predict(probabilities=call.get("probabilities"), **tables))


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
    output, model, tables = _open(call, "items")
    _write(output, model, model.similar(call.get("top_k"), **tables))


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


def open_model(call: Call, *roles: str) -> tuple[Model, dict[str, Any]]:
    contents = read_contents(call.spark, call.get("model"), call.get("version"))
    names = column_names(contents.manifest, call.names)
    return Model(contents, call.names), {role: call.table(role, names) for role in roles}


def _open(call: Call, *roles: str) -> tuple[Output, Model, dict[str, Any]]:
    call.require("model", "output")
    return call.output(), *open_model(call, *roles)


def _write(output: Output, model: Model, rows: DataFrame) -> None:
    with output.staged() as place, step(rows.sparkSession, "score and write"):
        rows.write.parquet(place.uri)
        summary = model._summary()
        # Parquet readers pass over names that start with an underscore.
        (place / "_summary.json").write(json.dumps(summary, indent=1).encode())
    if "rows" in summary:
        print(describe(summary))
    print(f"Wrote {output.target}")
