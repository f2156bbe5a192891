"""`sparkcf serve` under a steady load, through three swaps of the bundle, one of them damaged, and a killed worker.

python -m benchmarks.live.load BUNDLE LOG.parquet [--seconds 300] [--rate 150] [--workers 2]

Requests go out on schedule whether or not earlier ones were answered, and each is timed from when it was due, so a
pause of the server counts in full. None is retried. Memory is the sum of the processes' proportional set sizes (PSS),
in which a shared page counts once. It needs Linux.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow.dataset as ds

PERIODS = 10
WARM_REQUESTS = 500
TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int

    def megabytes(self) -> float:
        total = 0
        for process in [self.process, *self.process.children()]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / 1e6

    def kill_a_worker(self) -> None:
        forks = [child for child in self.process.children() if child.cmdline() == self.process.cmdline()]
        forks[0].kill()


class Client:
    """Just enough HTTP, with kept connections, to leave the processor to the server."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def send(self, request: bytes) -> tuple[int, bytes]:
        """Returns the status and the body."""
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        self._idle.append((reader, writer))
        return int(head.split()[1]), body

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


def http_request(method: str, path: str, body: str = "") -> bytes:
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def make_requests(log: Path, count: int) -> list[bytes]:
    """Each is for a user of the log, all being as likely, with the items of three of its rows as new events."""
    table = ds.dataset(log).to_table(columns=["user_id", "item_id"]).drop_null()
    rng = np.random.default_rng(0)
    known = table["user_id"].unique()
    users = known.take(rng.integers(len(known), size=count)).to_pylist()
    items = table["item_id"].take(rng.integers(len(table), size=3 * count)).to_pylist()
    bodies = [{"user": user, "events": items[3 * n : 3 * n + 3]} for n, user in enumerate(users)]
    return [http_request("POST", "/recommend", json.dumps(body)) for body in bodies]


@contextmanager
def serving(bundle: Path, workers: int) -> Iterator[Server]:
    command = [sys.executable, "-m", "sparkcf", "serve", f"--bundle={bundle}", "--port=0", f"--workers={workers}"]
    log = bundle.parent / "server.log"
    with log.open("w") as file:
        process = subprocess.Popen(command, stderr=file, env=os.environ | {"SPARKCF_TOKEN": ""})
    try:
        while not (address := re.search(r"http://127.0.0.1:(\d+)\n", log.read_text())):
            if process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.1)
        yield Server(psutil.Process(process.pid), int(address[1]))
    finally:
        process.terminate()
        process.wait()


async def warm_up(server: Server, requests: list[bytes]) -> None:
    """Sends requests four at a time, so that every worker gets some."""
    client = Client(server.port)
    for start in range(0, len(requests), 4):
        for status, body in await asyncio.gather(*map(client.send, requests[start : start + 4])):
            if status != 200:
                raise SystemExit(f"status {status}: {body.decode()}")
    client.close()


def plan_upsets(server: Server, source: Path, served: Path) -> dict[int, tuple[str, Callable[[], None]]]:
    """Returns what happens at the start of some periods. The copies are made now, before the clock runs."""

    def swap(name: str, is_damaged: bool = False) -> Callable[[], None]:
        copy = Path(shutil.copytree(source, served.with_name(name), copy_function=shutil.copyfile))
        if is_damaged:
            flip_a_byte(max((path for path in copy.rglob("*") if path.is_file()), key=os.path.getsize))

        def rename() -> None:
            served.rename(served.with_name(f"before-{name}"))
            copy.rename(served)

        return rename

    return {
        2: ("a swap", swap("first")),
        4: ("a damaged swap", swap("second", is_damaged=True)),
        6: ("a killed worker", server.kill_a_worker),
        8: ("a swap", swap("third")),
    }


def flip_a_byte(path: Path) -> None:
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 0xFF]))


async def run_load(
    server: Server, requests: list[bytes], rate: float, upsets: dict[int, tuple[str, Callable[[], None]]]
) -> None:
    client = Client(server.port)
    milliseconds = np.zeros(len(requests))
    errors: Counter[str] = Counter()
    megabytes = []
    began = time.monotonic()

    async def timed(number: int) -> None:
        try:
            status, _ = await asyncio.wait_for(client.send(requests[number]), TIMEOUT_SECONDS)
            if status != 200:
                errors[f"status {status}"] += 1
        except (OSError, asyncio.IncompleteReadError, asyncio.TimeoutError) as error:
            errors[type(error).__name__] += 1
        milliseconds[number] = 1000 * (time.monotonic() - began - number / rate)

    periods = np.array_split(np.arange(len(requests)), PERIODS)
    running: set[asyncio.Task[None]] = set()
    for period, numbers in enumerate(periods):
        if period in upsets:
            upsets[period][1]()
        for number in numbers.tolist():
            await asyncio.sleep(began + number / rate - time.monotonic())
            task = asyncio.create_task(timed(number))
            running.add(task)
            task.add_done_callback(running.discard)
        megabytes.append(asyncio.create_task(asyncio.to_thread(server.megabytes)))
    await asyncio.gather(*running, *megabytes)

    print("| from second | median ms | p99 ms | PSS at its end, MB | begins with |\n|---|---|---|---|---|")
    for period, numbers in enumerate(periods):
        median, p99 = np.percentile(milliseconds[numbers], [50, 99])
        upset = upsets[period][0] if period in upsets else ""
        print(f"| {numbers[0] / rate:.0f} | {median:.1f} | {p99:.1f} | {megabytes[period].result():.0f} | {upset} |")
    median, p99, worst = np.percentile(milliseconds, [50, 99, 100])
    print(f"{len(requests):,} requests: median {median:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms")
    print(f"errors: {dict(errors) or 0}")
    _, metrics = await client.send(http_request("GET", "/metrics"))
    print(*re.findall(r"^sparkcf_(?:bundle\w+|restarts)_total .*", metrics.decode(), re.M), sep="\n")
    client.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("log", type=Path, help="parquet, with user_id and item_id")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rate", type=float, default=150, help="requests a second")
    parser.add_argument("--workers", type=int, default=2)
    flags = parser.parse_args()
    requests = make_requests(flags.log, WARM_REQUESTS + round(flags.seconds * flags.rate))
    with tempfile.TemporaryDirectory() as scratch:
        served = Path(shutil.copytree(flags.bundle, Path(scratch, "served")))
        for workers in (1, 2):
            with serving(served, workers) as server:
                asyncio.run(warm_up(server, requests[:WARM_REQUESTS]))
                print(f"PSS with --workers {workers}: {server.megabytes():.0f} MB", flush=True)
        with serving(served, flags.workers) as server:
            upsets = plan_upsets(server, flags.bundle, served)
            asyncio.run(warm_up(server, requests[:WARM_REQUESTS]))
            asyncio.run(run_load(server, requests[WARM_REQUESTS:], flags.rate, upsets))


if __name__ == "__main__":
    main()
