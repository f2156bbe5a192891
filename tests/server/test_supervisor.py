"""Swaps, deaths and endings."""

import json
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

import pandas as pd
import psutil
import pytest

from benchmarks.live.load import flip_a_byte
from sparkcf.live.recommender import Recommender
from tests.server.servers import WITHOUT_PYSPARK, echoing, serving

pytestmark = pytest.mark.cluster


@contextmanager
def steady_requests(server, body):
    """Two clients keep asking, each on one connection, and every answer must be a list."""
    done = Event()

    def keep_asking():
        statuses = set()
        with server.connect() as connection:
            while not done.wait(0.02):
                connection.request("POST", "/recommend", json.dumps(body))
                response = connection.getresponse()
                response.read()
                statuses.add(response.status)
        return statuses

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            yield
        finally:
            done.set()
    assert [client.result() for client in clients] == [{200}, {200}]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def front_of(server):
    return next(child for child in server.children() if "server.front" in child.cmdline()[-1])


def private_folder(server):
    return Path(re.search(r"run\(\d+, '(.*?)'", front_of(server).cmdline()[-1])[1])


def begin_slow_request(server, pool):
    answer = pool.submit(server.ask, "/recommend", {"user": "slow"})
    server.until((server.bundle.parent / "begun").exists)
    return answer


def test_a_real_bundle_gives_pythons_lists_through_swaps_and_a_kill(cli, served, log, tmp_path):
    made = tmp_path / "made"
    bundle = tmp_path / "bundle"
    cli("bundle", "--model", served("lcrbm:events"), "--output", made)
    shutil.copytree(made, bundle)
    events = pd.read_parquet(log / "events")
    items = events["item_id"].drop_duplicates().tolist()[:3]
    body = {"user": events["user_id"].tolist()[0], "events": items}
    recommender = Recommender(made)
    expected = recommender.recommend(**body)
    with serving(WITHOUT_PYSPARK, bundle) as server, steady_requests(server, body):
        assert server.ask("/similar", {"item": items[0]})[1]["items"] == recommender.similar(items[0])
        for field, wrong in {"top_k": 10**9, "user": True, "events": 3, "deny": [{}], "explain": "yes"}.items():
            status, answer = server.ask("/recommend", {field: wrong})
            assert status == 422 and field in answer["detail"]

        flip_a_byte(max((path for path in bundle.rglob("*") if path.is_file()), key=os.path.getsize))
        server.until("refused")
        assert server.health()["refusal"]
        assert server.ask("/recommend", body)[1]["items"] == expected

        bundle.rename(tmp_path / "damaged")
        shutil.copytree(made, bundle)
        server.until("bundled at")
        assert server.health()["refusal"] is None
        server.until(lambda: len(server.children()) == 3)

        next(child for child in server.children() if child != front_of(server)).kill()
        server.until("a worker died")
        assert server.ask("/recommend", body)[1]["items"] == expected
        assert 0 <= server.metric("bundle_age_seconds") < 600


def test_a_damaged_bundle_is_refused_once_and_old_workers_finish_at_a_swap(tmp_path):
    with echoing(tmp_path) as server, steady_requests(server, {}), ThreadPoolExecutor() as pool:
        server.health()
        (server.bundle / "version").write_text("damaged")
        server.until("refused")
        time.sleep(1.5)
        assert server.output.count("refused") == server.metric("bundles_refused_total") == 1
        assert server.health().items() >= {"version": "one", "refusal": "the bundle is damaged."}.items()

        (server.bundle / "version").write_text("two")
        time.sleep(0.3)
        slow = begin_slow_request(server, pool)
        server.until("version two")
        assert server.ask("/recommend", {})[1]["version"] == "two"
        assert slow.result()[0] == 200
        server.until(lambda: len(server.children()) == 3)
        assert (server.metric("bundle_swaps_total"), server.metric("restarts_total")) == (1, 0)


def test_a_killed_http_process_is_replaced_on_the_same_port(tmp_path):
    with echoing(tmp_path) as server:
        server.health()
        front_of(server).kill()
        server.until("the HTTP process died")
        assert server.ask("/recommend", {})[0] == 200
        assert server.metric("restarts_total") == 1


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_stopping_finishes_what_was_begun_and_leaves_nothing(tmp_path, send, number):
    with echoing(tmp_path) as server, ThreadPoolExecutor() as pool:
        slow = begin_slow_request(server, pool)
        children = server.children()
        folder = private_folder(server)
        send(server.popen.pid, number)
        assert slow.result()[0] == 200
        assert "Traceback" not in server.finish()
        assert not any(map(is_running, children)) and not folder.exists()


def test_the_children_of_a_killed_supervisor_end(tmp_path):
    with echoing(tmp_path) as server:
        server.health()
        children = server.children()
        folder = private_folder(server)
        server.popen.kill()
        deadline = time.monotonic() + 20
        while any(map(is_running, children)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not any(map(is_running, children)) and not folder.exists()
