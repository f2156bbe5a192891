"""Models and scores on an S3 server, through s3a, with a key that is good for one prefix."""

import json
import random
import sys
import time

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tests.platforms.servers import KEYS, ObjectStore, jars
from tests.processes import Process, submit_command
from tests.support import QUICK

pytestmark = pytest.mark.platforms

TEAM = "s3a://lake/team"


@pytest.fixture(scope="module")
def store(log, tmp_path_factory):
    server = ObjectStore(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        events = pd.read_parquet(log / "events")
        tables = {name: pd.read_parquet(log / name) for name in ("events", "users", "items")}
        for name, table in (tables | {"half": events[events["timestamp"] < events["timestamp"].median()]}).items():
            table.to_parquet(f"lake/team/shop/{name}", filesystem=server.files, index=False)
        yield server
    finally:
        server.process.kill()


@pytest.fixture
def start(store, tmp_path):
    """Runs several commands in one JVM. Each prints its status."""
    started, options = [], ["--driver-class-path", ":".join(map(str, jars("s3a")))]

    def commands(*lines):
        words = [word for line in lines for word in (*map(str, line), "--")]
        command = submit_command("../tests/platforms/commands.py", *words, conf=store.s3a("team"), options=options)
        started.append(Process(command, tmp_path / f"{len(started)}.log", PYSPARK_PYTHON=sys.executable))
        return started[-1]

    yield commands
    for process in started:
        process.kill()
        assert KEYS["team"] not in process.output


def statuses(process):
    return [int(line.split()[1]) for line in process.finish().splitlines() if line.startswith("status ")]


def files(store, folder):
    found = store.files.get_file_info(fs.FileSelector(f"lake/team/{folder}", True, True))
    return {each.path.removeprefix(f"lake/team/{folder}").lstrip("/"): each.size for each in found if each.is_file}


def content(store, name):
    return store.files.open_input_stream(f"lake/team/{name}").read()


def lists_if_flagged(store, folder):
    """What a reader gets who waits for _SUCCESS."""
    if "_SUCCESS" in files(store, folder):
        rows = pq.read_table(f"lake/team/{folder}", filesystem=store.files).to_pandas()
        return rows.sort_values(["user_id", "rank"], ignore_index=True)


def train(name, source="events", *flags):
    tables = [part for each in ("users", "items") for part in (f"--{each}", f"{TEAM}/shop/{each}")]
    return ["train", "lcrbm", "--events", f"{TEAM}/shop/{source}", *tables, "--output", f"{TEAM}/{name}/model", *flags]


def score(name, *flags):
    return ["recommend", "--model", f"{TEAM}/{name}/model", "--output", f"{TEAM}/{name}/scores", "--overwrite", *flags]


def test_nights_with_the_gate_rollback_pruning_and_overwriting(store, start, local_lists):
    status, quick = (
        ["--status-file", f"{TEAM}/nights/status.json"],
        [*QUICK, "--set", "keep_versions=2", "--set", "gate_error=100"],
    )
    nights = (
        train("nights"),
        score("nights", "--top-k", 3),
        train("nights", "events", *quick),
        train("nights", "half", *quick),
    )
    ending = ["rollback", "--model", f"{TEAM}/nights/model"], score("nights"), train("nights", "half", *quick, *status)
    assert statuses(start(*nights, *ending)) == [0, 0, 0, 3, 0, 0, 3]
    pd.testing.assert_frame_equal(lists_if_flagged(store, "nights/scores"), local_lists, atol=1e-5)
    everything = files(store, "nights")
    assert sum(name.endswith("manifest.json") for name in everything) == 3  # the two that were served, and the newest
    assert {name.split("/")[0] for name in everything} == {"model", "scores", "status.json"}
    assert json.loads(content(store, "nights/status.json"))["status"] == 3
    assert not any(KEYS["team"].encode() in content(store, f"nights/{name}") for name in everything)


def test_a_missing_permission_or_bucket_is_status_2_with_the_path(start):
    paths = "s3a://lake/other/model", "s3a://nowhere/team/model"
    job = start(*(["train", "trending", "--events", f"{TEAM}/shop/events", "--output", path] for path in paths))
    assert statuses(job) == [2, 2] and all(path in job.output for path in paths), job.output


def test_kills_and_an_outage_leave_a_whole_model_and_the_next_run_mends_the_scores(store, start):
    night = train("kills", "events", *QUICK, "--set", "gate_error=100"), score("kills")
    assert statuses(start(*night)) == [0, 0]
    expected, rng = lists_if_flagged(store, "kills/scores"), random.Random(0)

    def moment(job, number):
        """While the model is written, while the scores are, or during their swap."""
        signs = "Validation nDCG", "Scoring with", lambda: "_SUCCESS" not in files(store, "kills/scores")
        job.until("Scoring with" if number % 3 == 2 else signs[number % 3])
        job.until(signs[number % 3])
        time.sleep(rng.random() * (3, 2, 0.3)[number % 3])

    def outage(job, before):
        """As soon as the scores' staging folder is there, so that the job cannot be done first."""
        job.until("Scoring with")
        job.until(lambda: any("staging-" in name and name not in before for name in files(store, "kills")))
        store.process.kill()
        assert 1 in statuses(job), job.output
        store.start()

    for number in range(11):
        before, job = files(store, "kills"), start(*night)
        if number < 10:
            moment(job, number)
            job.kill()
        else:
            outage(job, before)
        found = lists_if_flagged(store, "kills/scores")
        assert found is None or found.equals(expected)
        record = max(name for name in files(store, "kills/model/serving"))
        version = f"kills/model/versions/{json.loads(content(store, f'kills/model/serving/{record}'))['version']}"
        assert (
            json.loads(content(store, f"{version}/manifest.json"))["checksums"].keys() <= files(store, version).keys()
        )
    assert statuses(start(score("kills"))) == [0] and lists_if_flagged(store, "kills/scores").equals(expected)
    assert {name.split("/")[0] for name in files(store, "kills")} == {"model", "scores"}
