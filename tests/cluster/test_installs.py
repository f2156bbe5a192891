"""Clean environments outside the checkout, on the oldest and the newest Spark."""

import re
import shutil
import subprocess
import sys
import venv

import pytest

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


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs the requirements, checks the demo, and returns a way to run that `sparkcf`."""
    for name in ("PYSPARK_PYTHON", "SPARK_HOME", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    tools = tmp_path / "environment" / "bin"

    def sparkcf(*arguments):
        return run(tools / "sparkcf", *arguments, cwd=tmp_path)

    def install(*requirements):
        venv.create(tools.parent, with_pip=True)
        run(tools / "pip", "install", "--quiet", *requirements, cwd=tmp_path)
        ours, baseline = re.search(r"Held-out RMSE: ([\d.]+), against ([\d.]+)", sparkcf("demo")).groups()
        assert float(ours) < float(baseline)
        return sparkcf

    yield install
    shutil.rmtree(tools.parent, ignore_errors=True)


def test_a_git_url_installs_with_the_newest_spark(installed, repository):
    assert "lcrbm" in installed(f"git+{repository.as_uri()}")("inspect", "--model", "sparkcf-demo/model")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="numpy 1.23 has no build for this Python")
def test_the_wheel_runs_on_spark_3_5_with_its_older_libraries(installed, wheel, cli, shop, tmp_path):
    sparkcf = installed(wheel, *OLDEST)
    (tmp_path / "new.csv").write_text("New ratings\nUser ID;Item ID;Rating;Date\nzoë;1;4,0;31/01/2024\n", "utf-8")
    sparkcf("train", "blend", *table_flags(shop), "--set", "epochs=5", "--output", "model")
    assert "Scored 401 users" in sparkcf("recommend", "--model", "model", "--ratings", "new.csv", "--output", "scores")
    assert "Scored 400 users" in cli("recommend", "--model", tmp_path / "model", "--output", tmp_path / "newer").out


def test_a_driver_that_lacks_sparkcf_takes_it_from_py_files(wheel, bare_python, submit, shop, tmp_path):
    """The recipe for cluster deploy mode."""
    conf = {"spark.pyspark.driver.python": bare_python, "spark.pyspark.python": bare_python}
    options = ["--py-files", shutil.copy(wheel, tmp_path / "sparkcf.zip")]
    flags = [*table_flags(shop), "--set", "epochs=3", "--output", "model"]
    job = shutil.copy(ROOT / "jobs" / "train_spectral.py", tmp_path)  # away from the checkout
    submit(job, *flags, master="local-cluster[2,1,2048]", conf=conf, options=options).finish()
    assert len(manifests(tmp_path / "model")) == 1


def test_spark_connect_gets_a_message(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARK_REMOTE", "local")
    command = [sys.executable, "-m", "sparkcf", "inspect", "--model", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Spark Connect" in done.stderr and "Traceback" not in done.stderr
