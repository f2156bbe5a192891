"""spark-submit jobs/evaluate.py --model DIR --test TABLE [--output DIR]"""

import sys

from sparkcf.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
