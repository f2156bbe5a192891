"""The smallest JVM heap that a training finishes in, beside the estimate. Give the arguments of `sparkcf train`."""

import re
import sys
import tempfile

from benchmarks.processes import submit

_SHARES = (0.5, 0.7, 1.0, 1.4, 2.0)
_SMALLEST_MB = 460  # that Spark starts with


def main(words: list[str]) -> None:
    said = submit("jobs/train.py", *words, "--dry-run", memory="16g").output
    estimate = float(re.findall(r"a heap of about ([\d.]+) GB", said)[0])
    for share in _SHARES:
        megabytes = max(round(1024 * share * estimate), _SMALLEST_MB)
        with tempfile.TemporaryDirectory() as work:
            try:
                submit("benchmarks/jobs/unguarded_job.py", "train", *words, "--output", work, memory=f"{megabytes}m")
            except SystemExit as failure:
                print(
                    f"{megabytes} MB:",
                    *re.findall(r"^error: .*|OutOfMemoryError.*", str(failure), re.MULTILINE)[-1:],
                    flush=True,
                )
            else:
                print(f"It finishes in {megabytes} MB, and the estimate is {estimate:.1f} GB.")
                return


if __name__ == "__main__":
    main(sys.argv[1:])
