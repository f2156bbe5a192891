"""spark-submit jobs/similar.py --model DIR --output DIR [--relation together] [--top-k 10]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(sys.argv[0]).resolve().parent.parent))  # a checkout needs no install
    from sparkcf.cli import main

    main(["similar", *sys.argv[1:]])
