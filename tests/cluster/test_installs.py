"""Clean environments outside the checkout, on the oldest and the newest Spark."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import py4j
import pyspark
import pytest

from sparkcf import Recommender
from tests.cluster.recipes import follow
from tests.processes import Process
from tests.support import ROOT, manifests, table_flags

pytestmark = pytest.mark.cluster
OLDEST = ["pyspark==3.5.*", "numpy==1.23.*", "pandas==1.5.*", "pyarrow==14.*", "scipy==1.10.*"]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "sparkcf", folder / "sparkcf", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "source"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(autouse=True)
def no_inherited_spark(monkeypatch):
    for name in ("PYSPARK_PYTHON", "SPARK_HOME", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def environment(folder, *requirements):
    """The `bin` of a new environment."""
    try:
        venv.create(folder, with_pip=True)
        run(folder / "bin" / "pip", "install", "--quiet", *requirements, cwd=folder)
        yield folder / "bin"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    if sys.version_info >= (3, 12):
        pytest.skip("numpy 1.23 has no build for this Python")
    with environment(tmp_path_factory.mktemp("oldest"), wheel, *OLDEST) as tools:
        yield tools


def after_the_demo(tools, folder):
    """Checks the demo, and returns a way to run that `sparkcf`."""

    def sparkcf(*arguments):
        return run(tools / "sparkcf", *arguments, cwd=folder)

    printed = sparkcf("demo")
    ours, baseline = re.search(r"next 14 days: ([\d.]+), against ([\d.]+)", printed).groups()
    assert float(ours) > float(baseline)
    assert len(re.findall(r"in [\d.]+ ms:", printed)) == 4
    return sparkcf


def refusal(process):
    """The one line that says why."""
    status = process.popen.wait(600)
    errors = [line for line in process.output.splitlines() if line.startswith("error: ")]
    assert status == 2 and len(errors) == 1 and "Traceback" not in process.output, process.output
    return errors[0]


@pytest.fixture
def train(shop, tmp_path):
    """Starts a training in that Python, with these environment variables."""
    started = []

    def start(python, **variables):
        command = [python, ROOT / "jobs" / "train.py", "bias", *table_flags(shop), "--output", "model"]
        started.append(Process(command, tmp_path / f"train-{len(started)}.log", **variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def site_packages(tools):
    return next(tools.parent.glob("lib/python*/site-packages"))


def test_a_git_url_installs_with_the_newest_spark(repository, tmp_path):
    with environment(tmp_path / "environment", f"git+{repository.as_uri()}") as tools:
        assert "lcrbm" in after_the_demo(tools, tmp_path)("inspect", "--model", "sparkcf-demo/model")


def test_the_wheel_runs_on_spark_3_5_with_its_older_libraries(oldest, cli, shop, tmp_path):
    sparkcf = after_the_demo(oldest, tmp_path)
    (tmp_path / "new.csv").write_text("New ratings\nUser ID;Item ID;Rating;Date\nzoë;1;4,0;31/01/2024\n", "utf-8")
    sparkcf("train", "blend", *table_flags(shop), "--set", "epochs=5", "--output", "model")
    assert "Scored 401 users" in sparkcf("recommend", "--model", "model", "--ratings", "new.csv", "--output", "scores")
    assert "Scored 400 users" in cli("recommend", "--model", tmp_path / "model", "--output", tmp_path / "newer").out


@pytest.mark.skipif(np.__version__ < "2", reason="the driver needs numpy 2")
def test_executors_with_numpy_1_get_a_message(oldest, submit, shop):
    flags, conf = [*table_flags(shop), "--output", "model"], {"spark.pyspark.python": oldest / "python"}
    message = refusal(submit("train.py", "bias", *flags, master="local-cluster[1,1,1024]", conf=conf))
    assert re.search(rf"on the executors .* numpy 1\.23.* the driver's numpy {np.__version__}", message)


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Spark 3.5 takes pandas 1.5")
def test_spark_4_beside_old_libraries_gets_a_message(oldest, train, tmp_path):
    for module in (pyspark, py4j):
        (tmp_path / module.__name__).symlink_to(Path(module.__file__).parent)
    message = refusal(train(oldest / "python", PYTHONPATH=tmp_path))
    assert re.search(rf"on the driver .* pandas 1\.5\S* is too old, and Spark {pyspark.__version__} needs", message)


def test_spark_3_5_on_java_21_gets_a_message(oldest, train):
    homes = [os.environ.get("JAVA_21_HOME"), *Path("/usr/lib/jvm").glob("*-21-*")]
    if not (home := next(filter(None, homes), None)):
        pytest.skip("no Java 21 in JAVA_21_HOME or /usr/lib/jvm")
    process = train(oldest / "python", JAVA_HOME=home, SPARK_HOME=site_packages(oldest) / "pyspark")
    assert "on the driver, Java 21 is too new" in refusal(process)


def test_spark_3_5_without_distutils_gets_a_message(oldest, train, tmp_path):
    """As on Python 3.12 without setuptools, which would take one more environment."""
    (tmp_path / "sitecustomize.py").write_text("import sys\n\nsys.modules['distutils'] = None\n")
    process = train(oldest / "python", PYTHONPATH=tmp_path, SPARK_HOME=site_packages(oldest) / "pyspark")
    assert re.search("on the driver .* setuptools is missing", refusal(process))


def test_a_driver_that_lacks_sparkcf_takes_it_from_py_files(wheel, bare_python, submit, shop, tmp_path):
    """The recipe for cluster deploy mode."""
    conf = {"spark.pyspark.driver.python": bare_python, "spark.pyspark.python": bare_python}
    options = ["--py-files", shutil.copy(wheel, tmp_path / "sparkcf.zip")]
    flags = [*table_flags(shop), "--set", "epochs=3", "--output", "model"]
    job = shutil.copy(ROOT / "jobs" / "train_spectral.py", tmp_path)  # away from the checkout
    submit(job, *flags, master="local-cluster[2,1,2048]", conf=conf, options=options).finish()
    assert len(manifests(tmp_path / "model")) == 1


@pytest.fixture(scope="module")
def without_spark(wheel, cli, served, tmp_path_factory):
    """A folder after the small install's recipe, the variables of its shell, and what the recipe printed."""
    folder = tmp_path_factory.mktemp("without-spark")
    shutil.copy(wheel, folder)
    cli("bundle", "--model", served("lcrbm:events"), "--output", folder / "bundle")
    tools = folder / "environment" / "bin"
    try:
        venv.create(tools.parent, with_pip=True)
        for name in ("bash", "cat", "curl"):  # all else that is on PATH, so Java is not
            (tools / name).symlink_to(shutil.which(name))
        variables = {"PATH": str(tools), "PYTHONPATH": "", "JAVA_HOME": "", "PIP_COMPILE": "false"}
        yield folder, variables, follow("small-install", folder, **variables)
    finally:
        shutil.rmtree(tools.parent, ignore_errors=True)


def items_of(listed):
    return [row["item"] for row in listed]


def test_a_small_install_makes_and_serves_lists_with_no_pyspark_and_no_java(without_spark):
    folder, variables, printed = without_spark
    assert not (site_packages(Path(variables["PATH"])) / "pyspark").exists()
    expected = items_of(Recommender(folder / "bundle").recommend(top_k=3))
    assert str(expected) in printed
    assert items_of(json.loads(printed.splitlines()[-1])["items"]) == expected


def test_mlflow_logs_loads_and_serves_a_recommender(without_spark):
    folder, variables, _ = without_spark
    variables = variables | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    printed = follow("mlflow", folder, **variables)
    recommender = Recommender(folder / "bundle")
    assert str(items_of(recommender.recommend(top_k=3))) in printed
    answers = json.loads(printed.splitlines()[-1])["predictions"]
    expected = [recommender.recommend(17, events=[3, {"item": 8}], top_k=3), recommender.recommend(basket=[3])]
    assert list(map(items_of, answers)) == list(map(items_of, expected))

    (logged,) = folder.glob("mlruns/**/MLmodel")
    assert "spark" not in (logged.parent / "requirements.txt").read_text()
    assert (logged.parent / "code/sparkcf/live").is_dir() and (logged.parent / "artifacts/bundle/users.bin").exists()


def test_a_remote_that_is_no_connect_server_gets_a_message(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARK_REMOTE", "local")
    command = [sys.executable, "-m", "sparkcf", "inspect", "--model", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Spark Connect" in done.stderr and "Traceback" not in done.stderr
