"""Scores as JSON Lines and CSV, flat or nested."""

import csv
import io
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from tests.support import saved

pytestmark = pytest.mark.cluster


def test_json_and_csv_hold_the_same_rows_flat_or_nested(cli, grocer, tmp_path):
    def written(kind, *flags):
        cli(
            "recommend",
            "--model",
            grocer / "model",
            "--top-k",
            3,
            "--format",
            kind,
            *flags,
            "--output",
            tmp_path / "out",
            "--overwrite",
        )
        reader = {"parquet": pd.read_parquet, "csv": pd.read_csv, "json": partial(pd.read_json, lines=True)}[kind]
        return pd.concat(map(reader, (tmp_path / "out").glob("part-*"))).sort_values(
            "user_id", kind="stable", ignore_index=True
        )

    flat = written("parquet")
    for kind in ("json", "csv"):
        pd.testing.assert_frame_equal(written(kind), flat, check_dtype=False)
    for kind in ("parquet", "json", "csv"):
        lists = written(kind, "--nested")
        assert list(lists) == ["user_id", "items", "scores", "predictions", "bases"]
        assert (
            np.concatenate(lists["items"].map(json.loads if kind == "csv" else list)).tolist()
            == flat["item_id"].tolist()
        )


def test_a_spreadsheet_runs_no_cell_of_a_csv(cli, grocer, tmp_path):
    titles = ["=1+1", "@SUM(A1)", " +cmd|x", "-2+3", "-5", 'say "hi",\nthen go', "\tx"]
    pairs = saved(tmp_path / "pairs", user_id=range(7), item_id=range(7), **{"=title": titles})
    cli("predict", "--model", grocer / "model", "--pairs", pairs, "--format", "csv", "--output", tmp_path / "out")
    rows = [row for part in (tmp_path / "out").glob("part-*") for row in csv.DictReader(io.StringIO(part.read_text()))]
    found = [row["'=title"] for row in sorted(rows, key=lambda row: row["user_id"])]
    assert found == [*(f"'{each}" for each in titles[:4]), *titles[4:6], "'\tx"]
