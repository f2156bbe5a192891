"""spark-submit jobs/bundle.py --model DIR --output DIR [the rules' flags]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(sys.argv[0]).resolve().parent.parent))  # a checkout needs no install
    from sparkcf.cli import main

    main(["bundle", *sys.argv[1:]])
