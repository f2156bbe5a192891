"""Products of pairs of rows, as a loop to compile. `predictor.paired_dots` is its plain version."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints


def paired_dots(left: Floats, rows: Ints, right: Floats, columns: Ints, dots: Floats) -> None:
    for pair in range(len(rows)):
        row, column = np.uint32(rows[pair]), np.uint32(columns[pair])
        for view in range(left.shape[1]):
            total = np.float32(0)
            for place in range(left.shape[2]):
                total += left[row, view, place] * right[column, place]
            dots[view, pair] = total
