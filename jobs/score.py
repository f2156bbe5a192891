"""spark-submit jobs/score.py --model DIR --output DIR [--top-k 10 | --pairs TABLE]"""

import sys

from sparkcf.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
