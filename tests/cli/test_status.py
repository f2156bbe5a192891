import io
import json
import threading
from contextlib import redirect_stdout

import pytest

from sparkcf.backends.classic.hadoop import HadoopLocation
from sparkcf.cli import main, versions
from tests.support import manifests


@pytest.fixture
def ending(cli, tmp_path):
    def run(*words):
        result, file = cli.run(*words, "--status-file", tmp_path / "status.json"), tmp_path / "status.json"
        written = json.loads(file.read_text())
        assert written["status"] == result.status
        return written

    return run


def test_the_status_file_says_how_each_run_ended(ending, served, tmp_path):
    model = served("bias")
    done = ending("similar", "--model", model, "--output", tmp_path / "out")
    assert done == {"status": 0, "message": "done", "version": manifests(model)[0]["version"]}
    refused = ending("inspect", "--model", tmp_path / "nowhere")
    assert (refused["status"], refused["version"]) == (2, None) and "does not exist" in refused["message"]
    assert "unknown option" in ending("inspect", "--modle", model)["message"]


def test_an_earlier_success_does_not_stand_while_a_run_is_going(ending, served, tmp_path, monkeypatch):
    ending("inspect", "--model", served("bias"))

    def fail(*_):
        raise RuntimeError(f"saw {json.loads((tmp_path / 'status.json').read_text())['status']}")

    monkeypatch.setattr(versions, "inspect_folder", fail)
    failed = ending("inspect", "--model", served("bias"))
    assert failed["status"] == 1 and "saw None" in failed["message"]


def test_a_status_that_the_jvm_leaves_cut_short_is_written_without_it(ending, served, tmp_path, monkeypatch):
    def die_while_writing(*_):
        (tmp_path / "status.json").write_bytes(b"")
        raise ConnectionResetError

    def fail(*_):
        monkeypatch.setattr(HadoopLocation, "upload", die_while_writing)
        raise RuntimeError("no room")

    model = served("bias")
    monkeypatch.setattr(versions, "inspect_folder", fail)
    assert "no room" in ending("inspect", "--model", model)["message"]


def test_a_status_file_replaces_no_other_file_and_stays_out_of_the_output(cli, served, tmp_path):
    (tmp_path / "mine.json").write_text('{"status": "draft"}')
    command = ["recommend", "--model", served("bias"), "--output", tmp_path / "out", "--status-file"]
    assert "not a status file" in cli.refused(*command, tmp_path / "mine.json")
    assert "inside --output" in cli.refused(*command, tmp_path / "out/status.json")
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"status": "draft"}']


def test_main_in_a_second_thread_leaves_its_hosts_session_running(served, spark):
    statuses, words = [], ["inspect", "--model", str(served("bias"))]
    thread = threading.Thread(target=lambda: statuses.append(main(words)))
    thread.start()
    thread.join()
    assert statuses == [0] and spark.range(3).count() == 3


def test_a_log_in_ascii_shows_other_letters_as_escapes(spark, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,event\n1,1,aperçu\n1,2,achat\n2,1,achat\n", encoding="utf-8")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as out:
        main(["train", "popularity", "--events", str(tmp_path / "log.csv"), "--dry-run"])
    assert rb"aper\xe7u 1" in out.buffer.getvalue()
