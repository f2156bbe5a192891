import pytest

from tests.support import log_flags, read


@pytest.fixture(scope="session")
def local_lists(cli, log, tmp_path_factory):
    """Of the default `lcrbm` on the log, in local mode."""
    folder = tmp_path_factory.mktemp("local")
    cli("train", "lcrbm", *log_flags(log), "--output", folder / "model")
    cli("recommend", "--model", folder / "model", "--output", folder / "scores")
    return read(folder / "scores")
