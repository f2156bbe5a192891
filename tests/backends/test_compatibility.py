import re
import sys
import venv
import weakref
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pyspark
import pytest
import scipy

import sparkcf
from sparkcf.backends import libraries, session
from sparkcf.backends.classic import compatibility
from sparkcf.backends.classic.jit import spare_the_compiler
from sparkcf.backends.classic.launch import require_java
from tests.support import ROOT, table_flags


@pytest.fixture
def unchecked(spark, monkeypatch):
    """The shared session, as if sparkcf had not met it yet."""
    monkeypatch.setattr(session, "_checked", weakref.WeakSet())
    return spark


def refusal(spark):
    with pytest.raises(sparkcf.InputError) as caught:
        session.prepare(spark)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_our_minimums_are_those_that_pip_is_given():
    declared = dict(re.findall(r'"(\w+)>=([\d.]+)', (ROOT / "pyproject.toml").read_text()))
    assert libraries.OLDEST.items() <= declared.items()


def test_local_mode_with_the_same_python_runs_no_job(unchecked, monkeypatch):
    monkeypatch.setattr(unchecked.sparkContext, "parallelize", None)
    session.prepare(unchecked)


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Spark 3.5 asks for less than sparkcf does")
def test_a_library_too_old_for_spark_is_named_with_sparks_own_minimum(unchecked, monkeypatch):
    monkeypatch.setattr(pd, "__version__", "1.5.3")
    with pytest.raises(ImportError) as sparks:
        pyspark.sql.pandas.utils.require_minimum_pandas_version()
    least = re.search(
        r"on the driver .* pandas 1.5.3 is too old, and Spark \S+ needs pandas>=([\d.]+\d)", refusal(unchecked)
    )
    assert least[1] in str(sparks.value)


def test_a_command_names_every_old_library_in_one_line(unchecked, cli, shop, monkeypatch, tmp_path):
    monkeypatch.setattr(scipy, "__version__", "1.9.3")
    monkeypatch.setattr(pa, "__version__", "9.0.0")
    message = cli.refused("train", "bias", *table_flags(shop), "--output", tmp_path / "model")
    assert "scipy 1.9.3 is too old, and sparkcf needs scipy>=1.10" in message and "pyarrow 9.0.0" in message


def test_the_python_api_checks_too_and_again_after_a_refusal(unchecked, monkeypatch, tmp_path):
    monkeypatch.setattr(scipy, "__version__", "1.9.3")
    ratings = unchecked.sql("select 1 as user_id, 1 as item_id, 5 as rating")
    for call in (lambda: sparkcf.train("bias", ratings), lambda: sparkcf.load(tmp_path)):
        with pytest.raises(sparkcf.InputError, match=r"scipy 1\.9\.3"):
            call()


def test_executors_that_lack_the_libraries_get_a_message(unchecked, monkeypatch, tmp_path):
    venv.create(tmp_path, symlinks=True)
    monkeypatch.setattr(unchecked.sparkContext, "pythonExec", str(tmp_path / "bin" / "python"))
    message = refusal(unchecked)
    assert message.startswith(f"on the executors ({tmp_path}")
    assert all(f"{name} is missing" in message for name in ("numpy", "scipy", "pandas", "pyarrow"))


def test_executors_that_lack_the_python_get_a_message(unchecked, monkeypatch, tmp_path):
    monkeypatch.setattr(unchecked.sparkContext, "pythonExec", str(tmp_path / "python"))
    assert f"on the executors, there is no Python to run at {tmp_path}" in refusal(unchecked)


def test_executors_with_another_python_version_get_a_message(spark, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "pythonVer", "3.9")
    with pytest.raises(sparkcf.InputError, match=rf"Python is 3\.{sys.version_info.minor}, .* the driver's 3\.9"):
        compatibility.check(spark, local=False)


def test_numpy_must_have_the_same_major_version_on_both_sides(spark, monkeypatch):
    real = np.__version__
    monkeypatch.setattr(np, "__version__", f"{real[0]}.99.0")
    compatibility.check(spark, local=False)
    monkeypatch.setattr(np, "__version__", "9.0.0")
    with pytest.raises(sparkcf.InputError, match=rf"on the executors .* numpy {real} .* the driver's numpy 9\.0\.0"):
        compatibility.check(spark, local=False)


def test_a_library_that_fails_to_import_is_not_called_missing(monkeypatch, tmp_path):
    (tmp_path / "scipy.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "scipy")
    assert "scipy fails to import (numpy.dtype size changed)" in libraries.examine()[2][0]


@pytest.mark.parametrize(
    ("spark_version", "java", "refused"),
    [("4.0.0", "1.8.0_402", True), ("4.0.0", "11.0.2", True), ("4.0.0", "17", False), ("3.5.1", "11.0.2", False)],
)
def test_java_must_be_new_enough_for_this_spark(spark_version, java, refused, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "java").touch(0o755)
    (tmp_path / "bin" / "java").write_text(f"#!/bin/sh\necho 'openjdk full version \"{java}+7\"' >&2\n")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setattr(pyspark, "__version__", spark_version)
    with pytest.raises(sparkcf.InputError, match=f"Java {java} .* too old") if refused else nullcontext():
        require_java()


def test_a_refused_command_can_still_have_its_session_to_report_with(unchecked, monkeypatch):
    monkeypatch.setattr(scipy, "__version__", "1.9.3")
    with pytest.raises(sparkcf.InputError):
        session.start_workers(unchecked)
    assert session.start("sparkcf train") is unchecked


def test_the_jvm_takes_the_compilers_directives(spark):
    assert "directives added" in spare_the_compiler(spark.sparkContext._gateway)
