"""spark-submit jobs/train.py NAME --ratings TABLE [--users TABLE] [--items TABLE] --output DIR"""

import sys

from sparkcf.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
