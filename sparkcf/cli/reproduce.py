"""`sparkcf reproduce`."""

import logging
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import SparkSession

from sparkcf.backends.failures import step
from sparkcf.cli.call import Call
from sparkcf.cli.results import report
from sparkcf.errors import InputError, unknown_name
from sparkcf.evaluation.papers.rbm_table import table_one
from sparkcf.evaluation.papers.runs import Outcome, movielens_folds
from sparkcf.evaluation.papers.spectral_experiments import drug_targets, simulation, weight_grid
from sparkcf.samples.movielens import read_movielens

log = logging.getLogger(__name__)

# The folder under --data that each needs, and how to run it.
_EXPERIMENTS: dict[str, tuple[str, Callable[[SparkSession, Path], Outcome]]] = {
    "table-100k": ("ml-100k", lambda spark, data: table_one(spark, "100K", movielens_folds(read_movielens(data)))),
    "table-1m": ("ml-1m", lambda spark, data: table_one(spark, "1M", movielens_folds(read_movielens(data)))),
    "simulation": ("", lambda spark, _: simulation(spark)),
    "grid": ("ml-100k", lambda spark, data: weight_grid(spark, movielens_folds(read_movielens(data)))),
    "drugs": ("yamanishi", drug_targets),
}


def reproduce(call: Call) -> None:
    """Run the two papers' experiments, and report our figures beside theirs."""
    data = call.get("data")
    only = call.get("only")
    if data and not Path(data).is_dir():
        raise InputError(f"--data {data} is not a local folder. Give the one that holds ml-100k, ml-1m or yamanishi.")
    chosen = []
    for name in [each.strip() for each in only.split(",")] if only else _EXPERIMENTS:
        if name not in _EXPERIMENTS:
            raise unknown_name("experiment", name, _EXPERIMENTS)
        folder = _EXPERIMENTS[name][0]
        if not folder or (data and Path(data, folder).is_dir()):
            chosen.append(name)
        elif only:
            raise InputError(f"{name} needs --data FOLDER, with {folder} inside it.")
        else:
            log.warning(f"skipping {name}, which needs --data FOLDER with {folder} inside it.")
    output = call.output("reproduction")
    outcomes = {}
    for name in chosen:
        log.info(f"Running {name}")
        folder, run = _EXPERIMENTS[name]
        with step(call.spark, f"reproduce {name}"):
            outcomes[name] = run(call.spark, Path(data or ".", folder))
    verdict = " ".join(outcome.verdict for outcome in outcomes.values())
    sections = [section for outcome in outcomes.values() for section in outcome.sections]
    report(
        output,
        "The papers, reproduced",
        verdict,
        sections,
        {name: outcome.figures for name, outcome in outcomes.items()},
    )
