"""Key columns: those of a rule that the users' table has too, such as a store."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.core.limits import MOST_KEY_COMBINATIONS
from sparkcf.dataset.columns.attributes import attribute_rows
from sparkcf.errors import InputError
from sparkcf.features.keys import key_texts
from sparkcf.io.names import is_row_number, squeeze
from sparkcf.io.roles import TableRole
from sparkcf.io.table import Table
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.rule import DriverRules


def users_columns(job: Job) -> set[str]:
    return {*map(squeeze, job.manifest["data"]["user_attributes"]), *late_columns(job)}


def key_fields(job: Job, table: Table, taken: list[str], rules: DriverRules) -> dict[str, T.StructField]:
    """Returns, by squeezed name, the table's columns that say which group a row is for."""
    not_keys = {squeeze(name) for name in (*taken, *(table.options.ignore or ()))}
    of_users = users_columns(job)
    fields = {}
    for field in table.frame.schema:
        name = squeeze(field.name)
        if name not in not_keys and (name in of_users or rules.is_own_key(field.name)):
            fields[name] = field
    return fields


def late_keys(job: Job, names: list[str]) -> DataFrame | None:
    """Returns the user, and those of these columns that --users has. One that is all blank was lost in the export."""
    present = [name for name in names if name in late_columns(job)]
    if not job.late_rows.users or not present:
        return None
    frame, _ = attribute_rows(job.late_rows.users, job.names)
    frame = frame.select(F.col("id").alias("_id"), *(F.col(f"attribute_{name}").alias(name) for name in present))
    filled = [name for name in present if not frame.where(F.trim(F.col(name).cast("string")) != "").isEmpty()]
    return frame.select("_id", *filled).dropna(subset="_id") if filled else None


def combinations(rules: DriverRules) -> pd.DataFrame:
    """Returns each row of key values that gets its own lists, where there is no user. None is any other value."""
    spelt: dict[str, dict[str, str]] = {}  # by column, the first spelling of each value
    for table in rules.keyed:
        for name, values in table.keys.items():
            spelt[name] = dict(zip(key_texts(values), values)) | spelt.get(name, {})
    # A value that an allow table lacks would get an empty list.
    parts = [table.keys.apply(key_texts).drop_duplicates() for table in rules.keyed if table.role is TableRole.ALLOW]
    limited = {name for part in parts for name in part}
    parts += [pd.DataFrame({name: sorted({"", *spelt[name]})}) for name in spelt if name not in limited]
    found = pd.DataFrame(index=[0])
    for part in parts:
        shared = list(found.columns.intersection(part.columns))
        if not shared and len(found) * len(part) > MOST_KEY_COMBINATIONS:
            raise InputError(
                f"the rules have over {MOST_KEY_COMBINATIONS:,} combinations of {' and '.join(spelt)}, and each would "
                "get lists of its own. Key them by fewer columns."
            )
        found = found.merge(part, on=shared) if shared else found.merge(part, "cross")
    texts = {name: [spelt[name][each] if each else None for each in found[name]] for name in spelt}
    return pd.DataFrame(texts, found.index, dtype=object)


def late_columns(job: Job) -> set[str]:
    """Returns the squeezed names of the attributes in --users."""
    table = job.late_rows.users
    if not table:
        return set()
    names = {squeeze(name) for name in table.frame.columns if not is_row_number(name)}
    return names - {squeeze(job.names.require(table, "user"))}
