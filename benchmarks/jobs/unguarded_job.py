"""`sparkcf`, but a job that is estimated not to fit the heap is tried anyway."""

import math

from sparkcf.backends import heap
from sparkcf.cli import main

if __name__ == "__main__":
    heap._REFUSED_FROM = math.inf
    main()
