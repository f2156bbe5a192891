"""The words of titles and descriptions."""

import html
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkcf.core.arrays import Ints
from sparkcf.core.limits import MOST_CHARACTERS_OF_TEXT
from sparkcf.io.values import tidy

_PAIRED_WORDS = 7  # a text starts with the product's name, in which pairs of words mean most
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"  # Thai, Lao, Burmese and Khmer
_NGRAM = 3  # characters, which stand in for the words of those scripts
SEVERAL_WORDS = f"\\S\\s+\\S|[\u3040-\u9fff\uff66-\uff9f]{{2}}|{_UNSPACED}{{6}}|\u0f0b"
_TAG = r"(?s)<(?:style|script)\b.*?</(?:style|script)>|<!--.*?-->|<!\[cdata\[|\]\]>|</?[a-z][\w:-]*(?:\s[^<>]*)?/?>"


def plain_text(cells: pd.Series) -> pd.Series:
    """Returns the cells tidied, and without markup."""
    return without_markup(tidy(cells))


def without_markup(text: pd.Series) -> pd.Series:
    """Returns lower-case text without its HTML tags, and with the characters that its entities stand for."""
    is_marked = text.str.contains(r"<[a-z/!]|&#?\w+;").to_numpy(bool)
    if not is_marked.any():
        return text
    cells = pa.array([html.unescape(cell) for cell in text[is_marked]], pa.large_string())
    cells = pc.replace_substring_regex(pc.replace_substring_regex(cells, _TAG, " "), r"[\s\p{Z}]+", " ")
    text = text.copy()
    text[is_marked] = pc.utf8_lower(pc.utf8_trim_whitespace(cells)).to_numpy(zero_copy_only=False)
    return text


def terms(text: pd.Series) -> pd.Series:
    """Returns each cell's words, and each pair among its first few, indexed by its row. The text is in lower case.

    With the pairs, two cells that share most words are far nearer than two that share one.
    """
    words, rows = _words(text)
    found = [(words, rows), *_word_pairs(words, rows), *_ngrams(words, rows)]
    all_terms = pa.concat_arrays([each for each, _ in found])
    all_rows = np.concatenate([each for _, each in found])
    return all_terms.to_pandas().set_axis(text.index[all_rows])


def _words(text: pd.Series) -> tuple[pa.Array, Ints]:
    """Returns the words of all the cells, and the position of each one's cell."""
    cells = pc.utf8_slice_codeunits(pa.array(text, pa.large_string()), 0, MOST_CHARACTERS_OF_TEXT)
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKD"), r"[\x{300}-\x{36f}]", "")  # accents
    cells = pc.replace_substring_regex(cells, r"([\p{Han}\p{Hiragana}\p{Katakana}])", r" \1 ")  # they use no spaces
    split = pc.split_pattern_regex(cells, r"[^\pL\pM\pN]+")
    words = pc.list_flatten(split)
    is_word = pc.not_equal(words, "")
    return words.filter(is_word), pc.list_parent_indices(split).filter(is_word).to_numpy()


def _word_pairs(words: pa.Array, rows: Ints) -> Iterator[tuple[pa.Array, Ints]]:
    """Yields the pairs among each cell's first words, in alphabetical order, and their cells."""
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    for gap in range(1, _PAIRED_WORDS):
        later = np.flatnonzero((places >= gap) & (places < _PAIRED_WORDS))
        pair = words.take(later - gap), words.take(later)
        in_order = pc.min_element_wise(*pair), pc.max_element_wise(*pair)
        yield pc.binary_join_element_wise(*in_order, pa.scalar(" ", pa.large_string())), rows[later]


def _ngrams(words: pa.Array, rows: Ints) -> Iterator[tuple[pa.Array, Ints]]:
    """Yields the n-grams of the words in scripts that use no spaces, and their cells."""
    is_unspaced = pc.match_substring_regex(words, _UNSPACED)
    words = words.filter(is_unspaced)
    rows = rows[is_unspaced.to_numpy(zero_copy_only=False)]
    for start in range(MOST_CHARACTERS_OF_TEXT):
        is_long = pc.utf8_length(words).to_numpy() >= start + _NGRAM
        if not is_long.any():
            return
        words, rows = words.filter(is_long), rows[is_long]
        yield pc.utf8_slice_codeunits(words, start, start + _NGRAM), rows
