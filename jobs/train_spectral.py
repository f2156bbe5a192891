"""spark-submit jobs/train_spectral.py --ratings TABLE [--users TABLE] [--items TABLE] --output DIR"""

import sys

from sparkcf.cli import main

if __name__ == "__main__":
    main(["train", "spectral", *sys.argv[1:]])
