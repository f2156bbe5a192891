"""Outputs replace only what is ours, never touch an input, and survive a swap that is cut short."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from sparkcf.backends.classic.hadoop import HadoopLocation
from sparkcf.backends.session import location
from sparkcf.errors import InputError
from sparkcf.io.outputs.folder_output import FolderOutput
from tests.support import saved, snapshot

JOB = "0f8fad5b-d9cb-469f-a165-70867728950e"


def part(number, job=JOB):
    return f"part-0000{number}-{job}-c000.snappy.parquet"


def lay(folder, files):
    """A list is a parquet file's columns, and anything else is JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            saved(folder / name, **{column: [1] for column in content})
        else:
            (folder / name).write_text("" if content is None else json.dumps(content))
    return folder


def scores(job=JOB):
    summary = {"model": "bias", "version": "v", "rows": 3}
    return {"_SUCCESS": None, "_summary.json": summary, **{part(n, job): ["user_id", "rank"] for n in range(3)}}


def relative(folder):
    return {str(file.relative_to(folder)): content for file, content in snapshot(folder).items()}


@pytest.fixture
def replace(spark):
    def run(target, files):
        with FolderOutput(location(spark, str(target)), overwrite=True).staged() as place:
            lay(Path(place.local_path), files)

    return run


RATINGS = ["user_id", "item_id", "rating", "timestamp"]
FOREIGN = {
    "a table": {part(0): ["order"], "_SUCCESS": None},
    "an empty table": {"_SUCCESS": None},
    "subfolders": {"items/part-0.parquet": ["sku"], "users/part-0.parquet": ["id"]},
    "scores with no marker": scores(),
    "another marker": scores() | {"_sparkcf.json": {"files": dict.fromkeys(scores(), 0)}},
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_folder_that_does_not_prove_itself_ours_is_left_alone(kind, replace, tmp_path):
    before = snapshot(lay(tmp_path / "out", FOREIGN[kind]))
    with pytest.raises(InputError, match="did not write"):
        replace(tmp_path / "out", scores())
    assert snapshot(tmp_path) == before


def test_a_file_added_to_our_output_protects_it_even_while_the_job_runs(replace, spark, tmp_path):
    replace(tmp_path / "out", scores())
    with (
        pytest.raises(InputError, match="such as notes"),
        FolderOutput(location(spark, tmp_path / "out"), True).staged() as new,
    ):
        (new / "a").write(b"")
        before = snapshot(lay(tmp_path / "out", {"notes": "mine"}))
    assert snapshot(tmp_path) == before


def test_of_two_runs_with_one_output_the_earlier_gives_way(replace, spark, tmp_path):
    with (
        pytest.raises(InputError, match="gives way"),
        FolderOutput(location(spark, str(tmp_path / "out")), True).staged() as place,
    ):
        replace(tmp_path / "out", scores())
        later = snapshot(tmp_path / "out")
        lay(Path(place.local_path), {part(7): ["user_id"]})
    assert snapshot(tmp_path / "out") == later


def test_a_run_that_fails_because_a_later_one_took_its_files_says_that_it_gives_way(replace, spark, tmp_path):
    with (
        pytest.raises(InputError, match="gives way"),
        FolderOutput(location(spark, str(tmp_path / "out")), True).staged() as place,
    ):
        (place / "part").write(b"rows")
        replace(tmp_path / "out", scores())
        (place / "part").read()
    assert [each.name for each in tmp_path.iterdir()] == ["out"]


def test_a_reader_of_the_parent_folder_never_meets_the_staged_files(replace, spark, tmp_path):
    replace(tmp_path / "day=1", scores())
    with FolderOutput(location(spark, tmp_path / "day=2"), True).staged() as place:
        lay(Path(place.local_path), scores())
        assert spark.read.parquet(str(tmp_path)).count() == len(pd.read_parquet(tmp_path)) == 3


class Killed(BaseException):
    pass


@pytest.mark.parametrize("earlier", ["marked", "none"])
@pytest.mark.cluster
def test_on_an_object_store_a_kill_after_any_file_leaves_a_whole_output(earlier, replace, spark, tmp_path, monkeypatch):
    """Renames copy and delete file by file, and a dead process does nothing more."""

    def spend():
        nonlocal steps
        if (steps := steps - 1) < 0:
            raise Killed

    def rename(self, target):
        spend()
        source = Path(self.local_path)
        for file in sorted(source.iterdir(), reverse=earlier == "none"):
            spend()
            Path(target.local_path).mkdir(exist_ok=True)
            shutil.move(file, target.local_path)
        source.rmdir()

    def delete(self):
        for file in [path] if (path := Path(self.local_path)).is_file() else sorted(snapshot(path)):
            spend()
            file.unlink()
        shutil.rmtree(self.local_path, ignore_errors=True)

    monkeypatch.setattr(HadoopLocation, "is_object_store", True)
    old, new = scores(), scores(JOB.replace("0", "1"))
    for limit in range(28):
        target, steps = tmp_path / str(limit) / "out", limit
        if earlier == "marked":
            replace(target, old)
        with monkeypatch.context() as store, suppress(Killed):
            store.setattr(HadoopLocation, "rename", rename)
            store.setattr(HadoopLocation, "delete", delete)
            replace(target, new)
        flagged = set(relative(target)) - {"_sparkcf.json"}
        assert "_SUCCESS" not in flagged or flagged in (set(old), set(new)), limit
        FolderOutput(location(spark, target), True)
        left = set(relative(target)) - {"_sparkcf.json"}
        assert left in (set() if earlier == "none" else set(old), set(new)), limit
        replace(target, old)
    assert steps >= 0 and left == set(new)


@pytest.mark.parametrize("copied", [[], [part(0)], ["_SUCCESS", "_summary.json", part(0)]])
def test_what_a_kill_left_half_swapped_is_put_back(copied, replace, spark, tmp_path):
    replace(tmp_path / "out", scores(JOB.replace("0", "1")))
    before = relative((tmp_path / "out").rename(tmp_path / ".out.sparkcf-previous"))
    lay(tmp_path / "out", {name: scores()[name] for name in copied})
    lay(tmp_path / ".out.sparkcf-staging-1", {"_claim": None})
    with pytest.raises(RuntimeError), FolderOutput(location(spark, tmp_path / "out"), overwrite=True).staged():
        raise RuntimeError
    assert os.listdir(tmp_path) == ["out"] and relative(tmp_path / "out") == before


def test_putting_back_never_takes_a_table_that_was_written_since(replace, tmp_path):
    lay(tmp_path / ".out.sparkcf-previous", scores())
    before = snapshot(lay(tmp_path / "out", {part(7): ["order"]}).parent)
    with pytest.raises(InputError, match="did not write"):
        replace(tmp_path / "out", scores())
    assert snapshot(tmp_path) == before


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="needs a mount point")
def test_a_mount_point_is_refused_before_any_work(cli):
    assert "is a mount point" in cli.refused("recommend", "--model", "nowhere", "--output", "/dev/shm", "--overwrite")


@pytest.mark.parametrize("command", ["recommend", "similar"])
def test_scores_that_stayed_on_the_workers_replace_nothing(command, cli, served, replace, tmp_path, request):
    replace(tmp_path / "out", scores())
    before, model = snapshot(tmp_path), served("bias")
    request.getfixturevalue("parts_stay_on_the_workers")
    assert "every executor share" in cli.refused(command, "--model", model, "--output", tmp_path / "out", "--overwrite")
    assert snapshot(tmp_path) == before


@pytest.fixture
def lake(served, spark, tmp_path):
    shutil.copytree(served("bias"), tmp_path / "model")
    lay(tmp_path / "log", {"day=1/part-0.parquet": RATINGS})
    lay(tmp_path / "scores", scores())
    (tmp_path / "link").symlink_to(tmp_path / "log")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.parquet").symlink_to(tmp_path / "scores" / part(0))
    return tmp_path


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("recommend --model @model --output @", "would replace the input"),
        ("recommend --model @model --deny @scores --set deny.format=parquet --output @scores", "would replace"),
        ("recommend --model @model --deny @scor*/part-* --output @scores", "would replace the input"),
        ("recommend --model @model --deny @links --output @scores", "would replace the input"),
        ("recommend --model @model --ratings @log --output @log/day=2", "inside the input"),
        ("recommend --model @model --ratings @log/day=* --output @link/day=2", "inside the input"),
        ("recommend --model @model --ratings @link --output file://@log/../log/day=2", "inside the input"),
        ("recommend --model @model --output @model/versions/scores", "model's versions folder"),
        ("compare --ratings @log --output @model/serving", "model's serving folder"),
        ("train bias --ratings @log --output @log/model", "inside the input"),
        ("train bias --ratings @log --output @model/versions/other", "model's versions folder"),
        ("train bias --ratings @log --users @model/versions/*/users --output @model", "would replace the input"),
        ("train bias --ratings @log --output @model --status-file @log/status.json", "inside the input"),
    ],
)
def test_nothing_is_written_over_or_into_an_input(words, cause, cli, lake):
    before, overwrite = snapshot(lake), [] if words.startswith("train") else ["--overwrite"]
    assert cause in cli.refused(*(word.replace("@", f"{lake}/") for word in words.split()), *overwrite)
    assert snapshot(lake) == before


def test_a_catalog_tables_folder_is_guarded_and_a_model_folder_may_hold_scores(cli, lake, spark):
    spark.catalog.createTable("guarded", str(lake / "log"), "parquet")
    spark.catalog.recoverPartitions("guarded")
    command = ["recommend", "--model", lake / "model", "--ratings", "table:guarded", "--output"]
    assert "inside the input" in cli.refused(*command, lake / "log/day=2")
    cli(*command, lake / "model/scores")
