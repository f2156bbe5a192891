"""spark-submit jobs/train_lcrbm.py [--side user|item] --ratings TABLE [--users TABLE] [--items TABLE] --output DIR"""

import sys

from sparkcf.cli import main

if __name__ == "__main__":
    main(["train", "lcrbm", *sys.argv[1:]])
