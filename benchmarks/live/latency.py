"""How long a bundle takes to open, its memory, and the milliseconds of each kind of request on one core."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Nothing else is imported here, since the measuring process counts its own imports.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def write_requests(model: Path, count: int, file: Path) -> None:
    from benchmarks.live.traffic import KINDS, Traffic

    traffic = Traffic(model, seed=0)
    requests = {kind: traffic.requests(kind, count) for kind in KINDS}
    longest = traffic.longest_history
    requests["the longest history"] = [{"user": longest, "events": traffic.events()} for _ in range(count // 10)]
    requests["a visitor"] = [{"attributes": request["attributes"]} for request in requests["session"]]
    file.write_text(json.dumps(requests))


def measure(bundle: Path, requests: Path) -> None:
    began = time.perf_counter()
    from sparkcf import Recommender

    imported = time.perf_counter()
    recommender = Recommender(bundle)
    print(f"It imports in {imported - began:.2f} s, and opens in {time.perf_counter() - imported:.2f} s.")
    import numpy as np
    import psutil

    for kind, of_kind in json.loads(requests.read_text()).items():
        call = recommender.similar if "item" in of_kind[0] else recommender.recommend
        seconds = []
        for request in of_kind:
            began = time.perf_counter()
            call(**request)
            seconds.append(time.perf_counter() - began)
        median, slow = 1000 * np.percentile(seconds, [50, 99])
        print(f"{kind}: a median of {median:.1f} ms, and a 99th percentile of {slow:.1f} ms", flush=True)
    print(f"It then has {psutil.Process().memory_info().rss / 1e6:.0f} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder that the bundle was made from")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--requests", type=int, default=1000, help="of each kind")
    parser.add_argument("--written", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.written:
        measure(given.bundle, given.written)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            written = Path(scratch, "requests.json")
            write_requests(given.model, given.requests, written)
            command = [sys.executable, "-m", "benchmarks.live.latency", *sys.argv[1:], "--written", str(written)]
            subprocess.run(command, env=os.environ | _ONE_THREAD, check=True)
