"""spark-submit jobs/score.py --model DIR --output DIR [--top-k 10 | --pairs TABLE]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(sys.argv[0]).resolve().parent.parent))  # a checkout needs no install
    from sparkcf.cli import main

    main(["score", *sys.argv[1:]])
