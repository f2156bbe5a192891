"""Which ids a spreadsheet or an export could have made of which others."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.io.times import MONTHS

_PADDING = r"""[\s\p{Z}\p{Cf}'"=+]"""  # with the marks that keep a cell as text: '007 and ="007"
_SCIENTIFIC = r"^\d(?:[.,]\d+e\+?|e\+)\d+$"
_THOUSANDS = r"^\d{1,3}(?:\D\d{3})+$"
_SHORTEST_BARCODE = 10
_SPREADSHEET_DIGITS = 15
_MONTH = "|".join(MONTHS)
_DATE = rf"^\d\d?-(?:{_MONTH})$|^(?:{_MONTH})-\d\d$"
_LABEL_WORD = "sku|item|product|prod|article|art|user|customer|cust|member|account|id"
_LABEL = rf"^(?:{_LABEL_WORD}|[ucip])?[\W_]*(?:id|no)?[\W_]*"
_ANY_PREFIX = r"^\D+(?=0*[1-9]\d)"  # a single digit, as in NEW-1, matches by chance


def respellings(named: DataFrame, known: DataFrame, any_prefix: bool = False) -> DataFrame:
    """Returns the pairs `id` and `known_id` that differ, but may be one id. Both frames have the text column `id`.

    Two ids are a pair if they have one plain form, or if one is what is left when the other loses something. Two
    that both have to lose something are no pair, so HD1001 is paired with 1001 but not with TS1001. A prefix of a
    named id counts only if it is a label such as SKU-, unless `any_prefix` is true.
    """
    named = _trimmed(named)
    known = _trimmed(known)
    text = F.col("text")
    scientific = named.union(known).where(text.rlike(_SCIENTIFIC))
    decimals = [row[0] for row in scientific.select(_decimals(text)).distinct().collect()]
    losses = [_without_punctuation(text), _without_prefix(text, _LABEL), _as_date(text)]
    losses.append(F.regexp_extract(text, rf"^(?:{_LABEL_WORD})[\W_]+(.+)$", 1))
    losses += [_rounded(text, F.lit(count)) for count in decimals]
    prefix = _without_prefix(text, _ANY_PREFIX)
    first_listed = _plain(F.regexp_extract(text, r"^(.+?)\s*[|;,]", 1))  # of a cell that names several
    ours = _forms(named, [*losses, prefix, first_listed] if any_prefix else losses)
    theirs = _forms(known, [*losses, prefix, _truncated(text)]).toDF("known_id", "known_place", "form")
    pairs = ours.join(theirs, "form", "inner").where("id != known_id and (place = 0 or known_place = 0)")
    return pairs.select("id", "known_id").distinct()


def _trimmed(ids: DataFrame) -> DataFrame:
    return ids.select("id", F.regexp_replace(F.lower("id"), f"^{_PADDING}+|{_PADDING}+$", "").alias("text"))


def _forms(ids: DataFrame, losses: list[Column]) -> DataFrame:
    """Returns a row for each form of each id. The plain form has place 0."""
    forms = F.array_distinct(F.array(_plain(F.col("text")), *losses))
    return ids.select("id", F.posexplode(forms).alias("place", "form")).where("form != ''")


def _plain(text: Column) -> Column:
    """Returns the text without the zeros that a number does not keep, and with one way to write SKU-007 or 12-Mar."""
    without_zeros = F.regexp_replace(text, r"^0+(?=[^.,])|(?<=\d)[.,]0+$", "")
    without_zeros = F.regexp_replace(without_zeros, r"^(\d+[.,]\d*[1-9])0+$", "$1")
    without_zeros = F.regexp_replace(without_zeros, r"^(\p{L}+)[\s_-]*0*(?=\d+$)", "$1")
    plain = F.when(text.rlike(_SCIENTIFIC), _rounded(text, _decimals(text)))
    return plain.when(text.rlike(_DATE), _as_date(text)).otherwise(F.translate(without_zeros, ",\u00a0", ". "))


def _without_punctuation(text: Column) -> Column:
    """Returns the bare text, or null for a short number such as 100-1 or -5, whose signs tell it from another."""
    whole = F.regexp_replace(text, r"[.,]00?$", "")
    applies = whole.rlike(_THOUSANDS) | whole.rlike(r"\p{L}") | (F.length(whole) >= _SHORTEST_BARCODE)
    bare = F.regexp_replace(whole, r"(?!^-)[^\p{L}\p{M}\p{N}]", "")
    return F.when(applies, F.regexp_replace(bare, r"^0+(?=.)", ""))


def _without_prefix(text: Column, prefix: str) -> Column:
    return F.when(~text.startswith("-"), F.regexp_extract(text, prefix + r"0*(\d+)$", 1))


def _decimals(scientific: Column) -> Column:
    return F.length(F.regexp_extract(scientific, r"[.,](\d+)", 1))


def _rounded(text: Column, decimals: Column) -> Column:
    """Returns a number in scientific notation, with so many decimals."""
    digits = F.when(text.rlike(r"^\d+(?:[.,]\d+)?(?:e\+?\d+)?$"), F.translate(text, ",", "."))
    layout = F.concat(F.lit("%."), decimals.cast("string"), F.lit("e"))
    return F.when(digits.isNotNull(), F.printf(layout, digits.cast("double")))


def _truncated(text: Column) -> Column:
    """Returns a long number as a spreadsheet keeps it, with zeros for its last digits."""
    digits = F.regexp_extract(text, r"^0*(\d+)$", 1)
    last = F.regexp_replace(F.substr(digits, F.lit(_SPREADSHEET_DIGITS + 1)), r"\d", "0")
    return F.concat(F.substring(digits, 1, _SPREADSHEET_DIGITS), last)


def _as_date(text: Column) -> Column:
    """Returns the two numbers of an id such as MAR12, 3-12 or 12-Mar, sorted since locales order them differently."""
    month = F.find_in_set(F.regexp_extract(text, _MONTH, 0), F.lit(",".join(MONTHS)))
    numbers = F.regexp_extract_all(F.concat_ws(" ", text, F.when(month > 0, month)), F.lit(r"0*(\d+)"))
    applies = text.rlike(rf"{_DATE}|^(?:{_MONTH})[a-z]*\W?\d\d?$|^\d\d?[-/.]\d\d?$")
    return F.when(applies, F.concat(F.lit("date "), F.array_join(F.array_sort(numbers), " ")))
