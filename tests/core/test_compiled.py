"""A numba that is broken, or whose cache is, costs only speed."""

import errno
import sys

import numpy as np
import pytest

from sparkcf.core.numerics.compiled import compiled, compiling, imported_numba


def test_a_numba_whose_library_does_not_load_counts_as_missing(monkeypatch, tmp_path):
    (tmp_path / "numba.py").write_text("raise OSError('Could not find/load shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("numba", "numba.extending"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert imported_numba.__wrapped__() is None


@pytest.mark.parametrize(("use", "error"), [("save", OSError(errno.ENOSPC, "No space left")), ("load", EOFError())])
def test_a_loop_runs_once_though_its_cache_fails(use, error, monkeypatch):
    caching = pytest.importorskip("numba.core.caching")

    def fail(*_):
        raise error

    def add_one(values):
        values[0] += 1

    monkeypatch.setattr(caching.IndexDataCacheFile, use, fail)
    values = np.zeros(1)
    with compiling(True):
        compiled(add_one)(values)
    assert values[0] == 1
