"""The words of titles and descriptions."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkcf.core.limits import MOST_CHARACTERS_OF_TEXT

_PAIRED_WORDS = 7


def terms(text: pd.Series) -> pd.Series:
    """Each cell's words, and each pair among its first few, indexed by its row. The text is in lower case.

    With the pairs, two cells that share most words are far nearer than two that share one.
    """
    cells = pc.utf8_slice_codeunits(pa.array(text, pa.large_string()), 0, MOST_CHARACTERS_OF_TEXT)
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKD"), r"[\x{300}-\x{36f}]", "")  # accents
    cells = pc.replace_substring_regex(cells, r"([\p{Han}\p{Hiragana}\p{Katakana}])", r" \1 ")  # they use no spaces
    split = pc.split_pattern_regex(cells, r"[^\pL\pM\pN]+")
    is_word = pc.not_equal(words := pc.list_flatten(split), "")
    words, rows = words.filter(is_word), pc.list_parent_indices(split).filter(is_word).to_numpy()
    places, found, owners = np.arange(len(rows)) - np.searchsorted(rows, rows), [words], [rows]
    for gap in range(1, _PAIRED_WORDS):
        later = np.flatnonzero((places >= gap) & (places < _PAIRED_WORDS))
        pair = words.take(later - gap), words.take(later)
        in_order = pc.min_element_wise(*pair), pc.max_element_wise(*pair)
        found.append(pc.binary_join_element_wise(*in_order, pa.scalar(" ", pa.large_string())))
        owners.append(rows[later])
    return pa.concat_arrays(found).to_pandas().set_axis(text.index[np.concatenate(owners)])
