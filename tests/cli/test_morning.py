"""The morning report in a model folder, in the log, and on its page."""

import json
import shutil
from dataclasses import asdict, replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkcf
from sparkcf.backends.session import location
from sparkcf.evaluation.morning import report, sample
from sparkcf.store.folder import ModelFolder
from sparkcf.store.nights import Night
from tests.support import QUICK, ROOT, manifests, snapshot


@pytest.fixture
def model(served, tmp_path):
    return shutil.copytree(served("trending:events"), tmp_path / "model")


def night_number(number):
    name = f"20200101T{number:09d}-abcdef"
    figures = (0.2, "2019-12-31 08:00", "2019-12-31 20:00", 50, 0.3, "trending", 0.25, -0.01, 0.11)
    return Night(name, "2020-01-01T03:00:00+00:00", False, "old", *figures)


def log_of(spark, model):
    return ModelFolder(location(spark, str(model))).nights


def test_the_newest_90_records_stay_and_so_does_all_that_we_did_not_write(spark, tmp_path):
    nights = log_of(spark, tmp_path)
    (tmp_path / "_nights").mkdir()
    for night in map(night_number, range(1, 93)):
        (tmp_path / f"_nights/{night.version}.json").write_text(json.dumps(asdict(night)))
    foreign = {"notes.json": json.dumps(asdict(night_number(1))), f"{night_number(0).version}.json": '{"mine": 1}'}
    for name, text in foreign.items():
        (tmp_path / "_nights" / name).write_text(text)
    nights.prune()
    kept = list(map(night_number, range(3, 93)))
    assert nights.nights() == kept
    assert set(nights.place.names()) == {*foreign, *(f"{night.version}.json" for night in kept)}


WHOLE = json.dumps(asdict(night_number(1))).encode()
SPOILT = [b"[]", b"7", b"null", b"\xff\xfe", WHOLE.replace(b"0.3", b'"0.3"')]


@given(content=st.integers(0, len(WHOLE) - 1).map(lambda length: WHOLE[:length]) | st.sampled_from(SPOILT))
def test_a_torn_record_is_passed_over_and_a_later_releases_is_read(spark, tmp_path, content):
    (tmp_path / "_nights").mkdir(exist_ok=True)
    (tmp_path / f"_nights/{night_number(1).version}.json").write_bytes(content)
    (tmp_path / f"_nights/{night_number(2).version}.json").write_text(json.dumps({**asdict(night_number(2)), "x": 1}))
    assert log_of(spark, tmp_path).nights() == [night_number(2)]


def test_the_page_is_self_contained_and_replaces_nothing_else(cli, spark, model, tmp_path):
    inspect = ["inspect", "--model", model, "--output"]
    assert "no morning report yet" in cli(*inspect, tmp_path / "page").out
    log_of(spark, model).append(night_number(1))
    log_of(spark, model).append(replace(night_number(2), previous="<script>", held_back=True))
    before = snapshot(model)
    assert "--overwrite" in cli.refused(*inspect, tmp_path / "page")
    for place in (model, model / "_nights", model / "versions/page"):
        assert "Choose another --output" in cli.refused(*inspect, place, "--overwrite")
    assert "higher nDCG@10 than trending on 2 of 2" in cli(*inspect, tmp_path / "page", "--overwrite").out
    page = (tmp_path / "page/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "+0.0500 [-0.0100, +0.1100]" in page
    assert page.count("src=") == page.count('src="data:image/png') == 2
    assert json.loads((tmp_path / "page/results.json").read_text()) == sparkcf.inspect(model)
    assert snapshot(model) == before


def test_a_config_files_output_is_not_taken_for_the_page(cli, model, tmp_path):
    (tmp_path / "job.toml").write_text(f'model = "{model}"\noutput = "{tmp_path}/scores"\noverwrite = true\n')
    cli("inspect", "--config", tmp_path / "job.toml")
    assert not (tmp_path / "scores").exists()


@pytest.mark.cluster
def test_a_night_equals_evaluate_and_after_a_rollback_is_about_the_served_version(
    cli, served, log, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "_COMPARED_USERS", 20)  # so that the others are found by their times
    model = shutil.copytree(served("lcrbm:events"), tmp_path / "model")
    first = sparkcf.load(model)
    figures = first.evaluate(log / "test")
    pd.concat([pd.read_parquet(log / name) for name in ("events", "test")]).to_parquet(tmp_path / "all")
    tables = ["--events", tmp_path / "all", "--users", log / "users", "--items", log / "items"]
    printed = cli.run("train", "trending", *tables, "--output", model, *QUICK).out
    assert f"had nDCG@10 {figures['ndcg_at_10']:.4f} against trending's" in printed

    cli("rollback", "--model", model, "--version", first.manifest["version"])
    sparkcf.load(model, manifests(model)[1]["version"]).save(model, gate=False)
    nights = sparkcf.inspect(model)["nights"]
    assert [night["previous"] for night in nights] == [first.manifest["version"]] * 2
    assert [night["ndcg_at_10"] for night in nights] == [pytest.approx(figures["ndcg_at_10"])] * 2
    assert nights[0]["ranked_users"] == figures["ranked_users"]


@pytest.mark.cluster
def test_a_report_that_fails_or_cannot_be_written_fails_no_training(model, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no such user C10442")

    monkeypatch.setattr(report, "collect_samples", fail)
    sparkcf.load(model).save(model, gate=False)
    (record,) = model.glob("_nights/*.json")
    assert "measuring failed" in record.read_text() and "C10442" not in record.read_text()
    shutil.rmtree(model / "_nights")
    (model / "_nights").write_text("mine")
    version = sparkcf.load(model).save(model, gate=False)
    assert sparkcf.load(model).manifest["version"] == version and "could not update" in caplog.text


@pytest.mark.cluster
def test_a_damaged_version_is_not_measured(model):
    whole = sparkcf.load(model)
    next(model.glob("versions/*/parameters.npz")).write_text("torn")
    whole.save(model)
    (night,) = sparkcf.inspect(model)["nights"]
    assert "damaged" in night["not_measured"]


@pytest.mark.cluster
@pytest.mark.parametrize("release", ["format-1", "format-2", "format-3"])
def test_a_released_formats_lists_are_compared(release, spark, tmp_path):
    model = shutil.copytree(min((ROOT / "tests/store" / release).glob("lcrbm*/versions")).parent, tmp_path / "model")
    sparkcf.load(model).save(model, gate=False)
    (night,) = sparkcf.inspect(model)["nights"]
    assert night["changed"] == 0 and night["not_measured"] in ("the rows have no dates", "there are no new rows")
