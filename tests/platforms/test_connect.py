"""Every command through a Spark Connect server, from a client that has pyspark-client and no Java."""

import json
import os
import shutil
import subprocess

import pandas as pd
import pyspark
import pytest

from tests.platforms.servers import HERE, ConnectServer, free_ports, python_with
from tests.support import QUICK, ROOT, log_flags, read, saved, table_flags

pytestmark = pytest.mark.platforms

TOKEN = "secret-token-5e1"


@pytest.fixture(scope="module")
def server(bare_python, tmp_path_factory):
    started = ConnectServer(tmp_path_factory.mktemp("connect"), bare_python)
    try:
        started.wait()
        yield started
    finally:
        started.process.kill()


@pytest.fixture(scope="module")
def client(server, tmp_path_factory):
    """Runs Python with these arguments. Its PATH has nothing else."""
    same = [f"{name}=={__import__(name).__version__}" for name in ("numpy", "pandas", "scipy")]
    tools = python_with("client", f"pyspark-client=={pyspark.__version__}", *same)

    def run(*arguments, remote=server.url):
        environment = {"PATH": str(tools), "PYTHONPATH": str(ROOT), **({"SPARK_REMOTE": remote} if remote else {})}
        # Another BLAS kernel or thread count would round differently from the classic run that is compared with.
        environment |= {name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS_", "OMP_"))}
        command, folder = [tools / "python", *map(str, arguments)], tmp_path_factory.mktemp("client")
        return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)

    return run


def run_all(client, commands, script="commands.py"):
    done = client(HERE / script, *(word for command in commands for word in (*command, "--")))
    statuses = [line for line in done.stdout.splitlines() if line.startswith("status ")]
    assert statuses == ["status 0"] * len(commands), done.stdout + done.stderr
    return done.stdout


def assert_same_as_classic(client, cli, commands, outputs, folder, script="commands.py"):
    """`commands` is a function of the folder to write in."""
    printed = run_all(client, commands(folder / "connect"), script)
    for command in commands(folder / "classic"):
        cli(*command)
    for name in outputs:
        ours, theirs = (folder / each / name for each in ("connect", "classic"))
        tables = (
            pd.read_parquet(each).explode("vector") if "vectors" in name else read(each) for each in (ours, theirs)
        )
        tables = (
            each.sort_values(each.columns[0], kind="stable", ignore_index=True).infer_objects() for each in tables
        )
        pd.testing.assert_frame_equal(*tables, atol=1e-5)
        if (ours / "_summary.json").exists():
            summaries = (
                json.loads((each / "_summary.json").read_text()) | {"version": 0, "fallback_examples": 0}
                for each in (ours, theirs)
            )
            assert next(summaries) == next(summaries)
    return printed


@pytest.mark.parametrize("task", ["events", "ratings"])
@pytest.mark.parametrize("name", ["lcrbm", "spectral"])
def test_both_models_give_the_classic_backends_lists(name, task, client, cli, log, shop, tmp_path):
    def commands(out):
        tables = log_flags(log) if task == "events" else table_flags(shop)
        return [
            ["train", name, *tables, "--set", "epochs=4", "--output", out / "model"],
            ["recommend", "--model", out / "model", "--explain", "--output", out / "lists"],
        ]

    assert_same_as_classic(client, cli, commands, ["lists"], tmp_path)


def test_every_other_command(client, cli, served, shop, tmp_path):
    some = saved(tmp_path / "some", item_id=[1, 2, 3])
    carts = saved(tmp_path / "carts", basket_id=[1, 1, 2], item_id=[1, 2, 3], user_id=[5, 5, None])
    stock = saved(tmp_path / "stock", item_id=range(40), store=["a", "b"] * 20)
    stores = saved(tmp_path / "stores", user_id=[1, 2], store=["a", "b"])
    pd.read_parquet(shop / "test").to_csv(late := tmp_path / "late.csv.gz", index=False)

    def commands(out):
        model = ["--model", shutil.copytree(served("lcrbm"), out / "model")]
        return [
            ["recommend", *model, "--deny", some, "--cap", "genres=2", "--ratings", late, "--output", out / "lists"],
            ["predict", *model, "--pairs", late, "--output", out / "predictions"],
            ["similar", *model, "--output", out / "similar"],
            ["audience", *model, "--for-items", some, "--output", out / "audiences"],
            ["recommend", *model, "--for-baskets", carts, "--where", "item_id > 9", "--output", out / "carts"],
            ["similar", *model, "--relation", "together", "--nested", "--format", "csv", "--output", out / "together"],
            ["audience", *model, "--for-items", some, "--max-per-user", 1, "--output", out / "shared"],
            ["recommend", *model, "--allow", stock, "--users", stores, "--output", out / "stocked"],
            ["evaluate", "--lists", out / "stocked", "--ratings", shop / "ratings", "--test", shop / "test"],
            ["export", *model, "--output", out / "vectors"],
            ["evaluate", *model, "--test", shop / "test", "--output", out / "evaluation"],
            ["score", *model, "--output", f"table:{out.name}", "--overwrite"],
            ["score", *model, "--output", f"table:{out.name}", "--overwrite", "--top-k", 2],
            ["train", "bias", *table_flags(shop), *QUICK, "--set", "gate_error=100", "--output", out / "model"],
            ["inspect", *model],
            ["rollback", *model],
            ["forget", *model, "--users", stores],
            ["tune", "lcrbm", "--ratings", shop / "ratings", *QUICK, "--trials", 2, "--output", out / "tuning"],
            [
                "compare",
                "--models",
                "bias,als",
                "--no-baselines",
                "--ratings",
                shop / "ratings",
                *QUICK,
                "--set",
                "als.lambda=0.1",
                "--set",
                "als.epochs=2",
                "--output",
                out / "comparison",
            ],
        ]

    outputs = (
        "lists",
        "predictions",
        "similar",
        "audiences",
        "carts",
        "shared",
        "stocked",
        "vectors/users",
        "vectors/items",
    )
    assert_same_as_classic(client, cli, commands, outputs, tmp_path)
    ours, theirs = (
        json.loads((tmp_path / each / "evaluation/metrics.json").read_text()) for each in ("connect", "classic")
    )
    assert ours["rmse"] == pytest.approx(theirs["rmse"]) and ours["ndcg_at_10"] == pytest.approx(theirs["ndcg_at_10"])
    assert "failed" not in (tmp_path / "connect/comparison/results.json").read_text()


def test_with_caching_and_settings_refused_nothing_changes_and_no_scratch_is_left(client, cli, log, shop, tmp_path):
    def commands(out):
        in_shards = ["--side", "item", "--set", "user_weights=shards", "--set", "epochs=9", *QUICK[2:]]
        return [
            ["train", "lcrbm", *log_flags(log), "--set", "epochs=2", "--shards", 5, "--output", out / "model"],
            ["recommend", "--model", out / "model", "--output", out / "lists"],
            ["recommend", "--model", out / "model", "--output", f"table:serverless_{out.name}"],
            ["train", "lcrbm", *table_flags(shop), *in_shards, "--output", out / "item-side"],
            ["predict", "--model", out / "item-side", "--pairs", shop / "test", "--output", out / "predictions"],
        ]

    printed = assert_same_as_classic(client, cli, commands, ["lists", "predictions"], tmp_path, "serverless.py")
    assert "refuses to cache" in printed and not list(tmp_path.rglob("*scratch*"))


def test_rounds_with_large_tables_leave_the_servers_disk_as_they_found_it(client, server):
    done = client(HERE / "large_rounds.py", server.folder)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    training, messages, sums, without_scratch = json.loads(done.stdout.splitlines()[-1]).values()
    assert training["result"] == 30 and training["left"] < 40 < training["peak"] < 10 * 40
    assert messages["result"] == pytest.approx(12) and messages["left"] < 5
    assert sums["result"] == pytest.approx(5) and sums["left"] < 5
    # The artifact that stands in for a file stays, which shows that the server's own files are measured.
    assert without_scratch["result"] == pytest.approx(2) and without_scratch["left"] > 35
    assert "refuses to cache" not in done.stderr and done.stderr.count("cannot read a scratch folder") == 1


OVERSIZED = """
import numpy as np
from sparkcf.backends import session
from sparkcf.backends.failures import step

spark, table = session.start(), np.random.default_rng(0).bytes(140_000_000)
with step(spark, "cache"):
    session.backend_of(spark).shard({"numbers": spark.range(9)}, 1).map(lambda _: len(table)).cached()
"""


def test_a_plan_that_is_too_large_is_named_and_not_taken_for_a_refusal_to_cache(client, tmp_path):
    (program := tmp_path / "program.py").write_text(OVERSIZED)
    printed = client(program).stderr
    assert "InputError: a request was larger than" in printed, printed


DROPPED_OBSERVATIONS = """
import runpy, sys
from pyspark.sql import SparkSession
from pyspark.sql.connect.observation import Observation
from pyspark.sql.connect.session import SparkSession as RemoteSession

Observation.get = {}  # what the client is left with when the server drops one
SparkSession.builder.getOrCreate().__class__ = type("DataprocSparkSession", (RemoteSession,), {})
sys.path.append(sys.argv.pop(1))
runpy.run_module("serverless")
"""


def test_a_platforms_own_session_that_drops_observations_replaces_its_table_each_night(client, served, tmp_path):
    (program := tmp_path / "program.py").write_text(DROPPED_OBSERVATIONS)
    night = ["recommend", "--model", served("bias"), "--output", "table:nightly", "--overwrite", "--top-k"]
    done = client(program, HERE, *night, 2, "--", *night, 3)
    assert done.stdout.count("status 0") == 2, done.stdout + done.stderr
    assert "400 users in 800 rows" in done.stdout and "400 users in 1,200 rows" in done.stdout


PROGRAM = """
import sys
import pandas as pd
from pyspark.sql import SparkSession
import sparkcf
from sparkcf.backends.connect import sharing
from sparkcf.ml import LCRBM, SparkCFModel

sharing._ROOM_IN_PLANS = sharing._NEGLIGIBLE_SIZE = 100_000  # so that the model goes as a file
spark, quick = SparkSession.builder.getOrCreate(), {"epochs": 1, "ranker": "exposure", "exposure_rounds": 1}
ratings = spark.read.parquet(sys.argv[1])
sparkcf.train("lcrbm", pd.read_parquet(sys.argv[1]), **quick).save("model")
assert sparkcf.load("model").recommend(3, for_users=[1, 2]).count() == 6
LCRBM(userCol="user_id", itemCol="item_id", settings=quick).fit(ratings).save(sys.argv[2])
assert SparkCFModel.load(sys.argv[2]).transform(ratings).count() == ratings.count()
"""


def test_python_and_the_estimators_take_the_platforms_session(client, shop, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    done = client(program, shop / "ratings", tmp_path / "stage")
    assert done.returncode == 0, done.stderr


def test_a_server_that_is_down_is_status_1_and_its_token_is_never_shown(client, tmp_path):
    url, status = f"sc://127.0.0.1:{free_ports(1)[0]}/;token={TOKEN}", tmp_path / "status"
    done = client(
        "-m", "sparkcf", "inspect", "--model", "m", "--remote", url, "--status-file", status, "--verbose", remote=None
    )
    assert done.returncode == 1 and "no Spark Connect server answers" in done.stderr
    assert json.loads(status.read_text())["status"] == 1 and TOKEN not in done.stdout + done.stderr + status.read_text()
    assert "Name a Spark Connect server" in client("-m", "sparkcf", "inspect", "--model", "m", remote=None).stderr
