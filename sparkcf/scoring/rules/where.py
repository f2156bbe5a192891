"""`--where`: only the items for which a condition in Spark SQL is true."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from sparkcf.backends.failures import is_outage, root_cause, without_query_traces
from sparkcf.backends.frames import collect
from sparkcf.errors import InputError
from sparkcf.features.separators import BAR
from sparkcf.io import values
from sparkcf.io.column_names import squeeze
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.item_values import ItemValues
from sparkcf.scoring.rules.rule import ListRules, Rule, all_given

_NUMBER = "_number"


def _apply(job: Job, given: str | Collection[str], rules: ListRules) -> None:
    conditions, items = [given] if isinstance(given, str) else list(given), ItemValues(job)
    words, ids = squeeze(" ".join(conditions)), pd.Series(job.scorer.item_ids, dtype=object)
    arrays = {*job.manifest["data"].get("item_arrays", ()), *(items.schema.arrays if items.schema else ())}
    columns = {
        job.manifest["columns"]["item"]["name"]: ids
        if job.manifest["columns"]["item"]["type"] == "string"
        else _typed(ids)
    }
    for name, text in items.columns([name for name in items.names if name in words]).items():
        text = text.reindex(ids).fillna("").astype(object).reset_index(drop=True)
        columns[items.names[name]] = (
            text.map(lambda cell: cell.split(BAR) if cell else []) if name in arrays else _typed(text)
        )
    frame = job.reader.read(pd.DataFrame({**columns, _NUMBER: ids.index}), "items").frame
    for condition in conditions:
        try:
            with without_query_traces():
                found = collect(frame.where(F.expr(condition)).select(_NUMBER))
        except PySparkException as error:
            if is_outage(error):
                raise
            if "UNRESOLVED_COLUMN" in str(error) and (unknown := re.search("`(.+?)`", str(error))):
                raise items.lacking("--where", unknown[1]) from None
            reason = re.sub(r"^\[[\w.]+\] ", "", root_cause(error))
            raise InputError(
                f'Spark cannot apply --where "{condition}": {reason}. '
                "Write a condition as in SQL, such as price < 20 AND brand = 'acme'."
            ) from None
        if not found:
            raise InputError(f'--where "{condition}" is true of no item, so nothing could be listed. Check its values.')
        rules.keep_items(np.bincount(found[_NUMBER].to_numpy(), minlength=len(ids)) > 0)


def _typed(text: pd.Series) -> pd.Series:
    """Values are stored as text, in which 9 would come after 10. A code such as 007 stays text."""
    tidied = values.tidy(text)
    given = tidied[tidied != ""]
    if len(given) and given.isin(["true", "false"]).all():
        return tidied.map({"true": True, "false": False}).astype("boolean")
    numbers = pd.Series(values.numbers(tidied))
    if len(given) and numbers[given.index].notna().all() and not given.str.match(r"0\d|\d{16}").any():
        return numbers.convert_dtypes()
    return text.where(text != "", None).astype("string")


WHERE = Rule(
    "SQL", "only the items for which this condition on the items' table is true", "item_id % 2 = 0", all_given, _apply
)
