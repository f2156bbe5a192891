"""Where Spark listens when sparkcf starts it, by the sockets of the processes that the test starts."""

import ipaddress
import sys

import psutil
import pytest

from tests.processes import SPARK_BIN, Process
from tests.support import ROOT

pytestmark = pytest.mark.cluster

PROGRAM = """
import time
from sparkcf.backends import session

spark = session.start()
print("pages at", spark.sparkContext.uiWebUrl, "and ready")
time.sleep(300)
"""
PYTHON = [sys.executable]
SUBMIT = [SPARK_BIN / "spark-submit", "--master", "local[1]"]


@pytest.mark.parametrize(
    ("command", "environment", "address"),
    [
        (PYTHON, {}, "127.0.0.1"),
        (SUBMIT, {}, "127.0.0.1"),
        ([*SUBMIT, "--conf", "spark.driver.bindAddress=127.0.0.2"], {}, "127.0.0.2"),
        (PYTHON, {"SPARK_LOCAL_IP": "127.0.0.3"}, "127.0.0.3"),
    ],
)
def test_local_mode_listens_on_loopback_or_where_it_is_told(command, environment, address, tmp_path, monkeypatch):
    monkeypatch.delenv("SPARK_LOCAL_IP")
    (tmp_path / "program.py").write_text(PROGRAM)
    process = Process([*command, tmp_path / "program.py"], tmp_path / "log", PYTHONPATH=ROOT, **environment)
    try:
        process.until("and ready")
        started = psutil.Process(process.popen.pid)
        sockets = [each for one in (started, *started.children(recursive=True)) for each in one.net_connections("tcp")]
    finally:
        process.kill_with_descendants()
    listening = {each.laddr.port: each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}
    assert all(ipaddress.ip_address(each).is_loopback for each in listening.values()), listening
    pages = int(process.output.partition(" and ready")[0].rpartition(":")[2])
    assert listening[pages] == address
    assert list(listening.values()).count(address) >= 3  # with the driver and the block manager
