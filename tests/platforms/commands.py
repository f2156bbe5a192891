"""Runs commands, each ended by `--`, in one Spark session, and prints each one's status."""

import sys
from itertools import groupby
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))


def run(words):
    from sparkcf.cli import main

    try:
        return main(words)
    except SystemExit as stop:
        return stop.code


def run_all():
    for is_end, words in groupby(sys.argv[1:], "--".__eq__):
        if not is_end:
            print("status", run(list(words)), flush=True)


if __name__ == "__main__":
    from sparkcf.backends import session

    session.start()
    run_all()
