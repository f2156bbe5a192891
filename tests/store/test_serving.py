"""Which version is served, after rollbacks, pruning and trainings that overlap."""

import json
import shutil
from dataclasses import replace

import pytest

import sparkcf
from sparkcf.backends.session import location
from sparkcf.store import publish
from sparkcf.store.folder import ModelFolder, stamp_now
from sparkcf.store.manifest import baseline_served
from sparkcf.store.serving_log import ServingLog
from tests.support import QUICK, log_flags


def name_of(letter):
    return f"202001{ord(letter) - ord('A') + 10}T000000000-abcdef"


def folder_after(spark, path, steps, keep=9):
    """A capital trains and serves that version, a small letter serves it by name, and < rolls back."""
    folder = ModelFolder(location(spark, str(path)))
    for step in steps:
        version = folder.previous() if step == "<" else name_of(step.upper())
        if step.isupper():
            (path / "versions" / version).mkdir(parents=True)
            (path / "versions" / version / "manifest.json").write_text(json.dumps({"format_version": 3}))
        folder.log.append(version)
        if step.isupper():
            folder.prune(keep)
    return folder


@pytest.mark.parametrize(
    ("steps", "served"), [("AB<C<", "A"), ("ABC<D<<", "A"), ("ABCaD<", "A"), ("ABC<<c<", "A"), ("AB<bC<", "B")]
)
def test_a_rollback_serves_the_version_that_the_served_one_replaced(spark, tmp_path, steps, served):
    assert folder_after(spark, tmp_path, steps).served() == name_of(served)


def test_a_withdrawn_version_stays_withdrawn_once_the_one_before_it_is_pruned(spark, tmp_path):
    folder = folder_after(spark, tmp_path, "AB<CD<", keep=2)
    assert folder.version_names() == list(map(name_of, "BCD")) and folder.served() == name_of("C")
    with pytest.raises(sparkcf.InputError, match="no earlier served version"):
        folder.previous()


@pytest.mark.parametrize(("steps", "left"), [("ABCDE", "CDE"), ("ABC<<D", "ACD")])
def test_keep_versions_counts_those_beside_the_served_one(spark, tmp_path, steps, left):
    assert folder_after(spark, tmp_path, steps, keep=2).version_names() == list(map(name_of, left))


def test_of_two_runs_that_take_one_number_the_later_withdraws(spark, tmp_path, monkeypatch):
    log, write = folder_after(spark, tmp_path, "A").log, ServingLog._write

    def after_a_rival(self, number, version):
        write(self, number, "rival")
        return write(self, number, version)

    monkeypatch.setattr(ServingLog, "_write", after_a_rival)
    assert not log.append_after(name_of("A"), "own")
    assert log.undo_stack() == ["rival", name_of("A")]


@pytest.fixture
def model(served, tmp_path):
    return shutil.copytree(served("trending:events"), tmp_path / "model")


def a_run(model, data, days_later=0):
    """The served model, as if a training on `data` began now."""
    version = sparkcf.load(model)._version
    clock = replace(version.scorer.clock, now=version.scorer.clock.now + days_later * 86_400)
    pipeline = replace(version.pipeline, scorer=replace(version.scorer, clock=clock))
    manifest = {**version.manifest, "data_digest": data}
    return sparkcf.Model(replace(version, manifest=manifest, pipeline=pipeline, began=stamp_now()))


def test_an_older_run_does_not_replace_a_newer_ones_version(model):
    older, newer = a_run(model, "before the mend"), a_run(model, "after the mend")
    wanted = newer.save(model, gate=False)
    with pytest.raises(sparkcf.InputError, match="another run served a version with newer data"):
        older.save(model)
    assert sparkcf.load(model).manifest["version"] == wanted


@pytest.mark.cluster
@pytest.mark.parametrize("fresh_began_first", [True, False])
@pytest.mark.parametrize("fresh_ends_first", [True, False])
def test_data_that_ends_a_day_later_is_served_whichever_run_begins_or_ends_first(
    model, fresh_began_first, fresh_ends_first
):
    runs = {days: a_run(model, str(days), days) for days in ((1, 0) if fresh_began_first else (0, 1))}
    if fresh_ends_first:
        runs[1].save(model)
        with pytest.raises(sparkcf.InputError, match="newer data"):
            runs[0].save(model)
    else:
        runs[0].save(model)
        runs[1].save(model)
    assert sparkcf.load(model).manifest["data_digest"] == "1"


@pytest.mark.cluster
@pytest.mark.parametrize("moment", ["compare_versions", "write_manifest"])
def test_the_verdict_is_about_the_version_that_is_replaced(model, monkeypatch, moment):
    own, other, step, rivals = a_run(model, "same"), a_run(model, "same"), getattr(publish, moment), []

    def after_another_run(*arguments):
        monkeypatch.undo()
        rivals.append(other.save(model, gate=False))
        return step(*arguments)

    monkeypatch.setattr(publish, moment, after_another_run)
    version = own.save(model)
    manifest = sparkcf.load(model).manifest
    assert (manifest["version"], manifest["gate"]["served"]) == (version, rivals[0])


@pytest.mark.parametrize(
    ("name", "serves", "baseline"),
    [("lcrbm", "trending", "trending"), ("lcrbm", "reranker", None), ("trending", "trending", None)],
)
def test_a_baseline_that_stands_in_for_the_model_is_named(name, serves, baseline):
    assert baseline_served({"model": name, "task": "events", "ranker": {"serves": serves}}) == baseline


@pytest.mark.cluster
def test_the_log_names_the_order_that_is_served(cli, log, tmp_path):
    result = cli("train", "lcrbm", *log_flags(log), "--output", tmp_path, *QUICK)
    assert "ranked by exposure and not by lcrbm" in result.out and "serves lcrbm" not in result.out
    assert "ranks its lists by exposure" in cli("inspect", "--model", tmp_path).out
