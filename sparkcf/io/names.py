"""The spellings of a column's name."""

import re


def squeeze(name: str) -> str:
    """Returns the name's letters and digits in lower case, so that `User ID`, `user_id` and `userId` are one name."""
    return re.sub(r"[\W_]+", "", name).lower()


def is_row_number(name: str) -> bool:
    """Says whether this is the column that pandas adds to a parquet file of some of a table's rows."""
    return bool(re.fullmatch(r"__index_level_\d+__", name))


def spellings(name: str) -> tuple[str, str, str]:
    """Returns the name squeezed: as it is, then without a type as in `timestamp:float`, then without a path too."""
    untyped = re.sub(r":\w+$", "", name)
    leaf = re.sub(r"^(\w+\.)+(?=\w+$)", "", untyped)
    return squeeze(name), squeeze(untyped), squeeze(leaf)
