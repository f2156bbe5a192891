"""spark-submit jobs/train_spectral.py --events TABLE | --ratings TABLE [--items TABLE] --output DIR"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(sys.argv[0]).resolve().parent.parent))  # a checkout needs no install
    from sparkcf.cli import main

    main(["train", "spectral", *sys.argv[1:]])
