"""Every flag, declared once. A config file's top-level keys are these names."""

from dataclasses import dataclass
from typing import Any

from sparkcf.api.model import RANK_BY
from sparkcf.dataset.inputs import TRAINING_ROLES
from sparkcf.evaluation.splits import SPLITS
from sparkcf.io.column_names import USUAL_NAMES
from sparkcf.io.outputs.delivery import FORMATS
from sparkcf.models.registry import MAIN_MODELS, names_of
from sparkcf.scoring.rules import RULES
from sparkcf.scoring.similar import RELATIONS

_MAIN = ",".join(MAIN_MODELS)
_WITH_KERNELS = " or ".join(names_of(lambda model: model.takes_kernels))


@dataclass(frozen=True)
class Flag:
    shape: str  # what --help shows as its value; empty for a switch
    meaning: str
    kind: type = str
    default: Any = None
    choices: tuple[str, ...] = ()


def _switch(meaning: str) -> Flag:
    return Flag("", meaning, bool, False)


FLAGS = {
    "ratings": Flag("TABLE", "user, item, rating and perhaps time; when scoring, those that arrived after training"),
    "events": Flag("TABLE", "user, item and perhaps time, kind and amount: instead of --ratings, or beside it"),
    "users": Flag("TABLE", "user attributes; for forget, the users to remove"),
    "items": Flag("TABLE", "item attributes"),
    "user_kernel": Flag("TABLE", f"user, user, similarity ({_WITH_KERNELS})"),
    "item_kernel": Flag("TABLE", f"item, item, similarity ({_WITH_KERNELS})"),
    "features": Flag("TABLE", "item, user or both, perhaps time, and your own numbers; it can be repeated", list),
    "output": Flag("DIR", "where to write; for scores also table:DB.NAME, in Spark's catalog, or jdbc:URL"),
    "table": Flag("NAME", "the database table, for --output jdbc:URL"),
    "format": Flag("FORMAT", "parquet (the default), json for JSON Lines, or csv", default="parquet", choices=FORMATS),
    "nested": _switch("a row per list, with its items in order in `items`"),
    "overwrite": _switch("replace an existing output, once the new one is complete"),
    "force": _switch("replace it even if the new scores are empty, or lack most users' lists"),
    "side": Flag("SIDE", "user or item: what a model's cases, or neighbours, are", choices=("user", "item")),
    "shards": Flag("N", "parts that the users are split into (default: by size)", int),
    "seed": Flag("N", "seeds the validation slice and every random draw (default: 0)", int),
    "warm_start": _switch("begin from the version that --output serves"),
    "dry_run": _switch("show how the data is understood and the memory needed, and train nothing"),
    "model": Flag("DIR", "a model folder"),
    "version": Flag("NAME", "this version of the model, as `sparkcf inspect` lists it"),
    "pairs": Flag("TABLE", "the users and items to predict for"),
    "probabilities": _switch("add each rating's probability (RBMs)"),
    "test": Flag("TABLE", "ratings or events to measure against"),
    "top_k": Flag("N", "the length of each list (default: 10)", int, 10),
    "rank_by": Flag("WHAT", "relevance (the default), rating, or value: by the money to expect", choices=RANK_BY),
    "for_users": Flag("TABLE", "only these users"),
    **{name: Flag(rule.shape, f"{rule.meaning} (example: {rule.example})", list) for name, rule in RULES.items()},
    "include_seen": _switch("let a list hold items that the user has rated or seen"),
    "explain": _switch("add `because`: the item of the user's history, or of the basket, that did most for the row"),
    "for_baskets": Flag("TABLE", "basket_id, item and perhaps user: list what to add to each basket"),
    "anonymous": _switch("only the list for a visitor with no history"),
    "relation": Flag("WHAT", "alike (the default), for alternatives; or together", default="alike", choices=RELATIONS),
    "max_per_user": Flag("N", "a user is in at most N audiences", int),
    "lists": Flag("TABLE", "user, item and rank, from any system; it can be repeated", list),
    "for_items": Flag("TABLE", "the items to find users for; for similar, only these items' pages"),
    "models": Flag("A,B,C", f"models, each NAME or NAME:SIDE (default: {_MAIN})", default=_MAIN),
    "no_baselines": _switch("do not add the usual baselines"),
    "split": Flag("HOW", f"{', '.join(SPLITS)} (default: time for timed events, else random)", choices=SPLITS),
    "test_share": Flag("SHARE", "of the rows, users or items (default: 0.2)", float, 0.2),
    "folds": Flag("N", "for --split kfold (default: 5)", int, 5),
    "trials": Flag("N", "the most trials (default: 20)", int, 20),
    "data": Flag("FOLDER", "a local folder that holds ml-100k, ml-1m or yamanishi"),
    "only": Flag("A,B", "some of: table-100k, table-1m, simulation, grid, drugs"),
    "user_col": Flag("C", "the user id column"),
    "item_col": Flag("C", "the item id column"),
    "rating_col": Flag("C", "the rating column"),
    "time_col": Flag("C", "the time column"),
    "event_col": Flag("C", "the column with the kind of event"),
    "amount_col": Flag("C", "the column with an event's quantity, count or duration"),
    "label_col": Flag("C", "the column that is 0 where an item was shown and passed over"),
    "basket_col": Flag("C", "the column with the order or visit that an event belongs to"),
    "value_col": Flag("C", "the column with an event's money, such as its spend or margin"),
    "remote": Flag("URL", "run through this Spark Connect server, such as sc://HOST:15002 (or set SPARK_REMOTE)"),
    "status_file": Flag("PATH", "write how the run ended there, as JSON: status, message and version"),
    "verbose": _switch("show every epoch, Spark's warnings, and the trace of an unexpected error"),
}

COMMON = (*(f"{role}_col" for role in USUAL_NAMES), "remote", "status_file", "verbose")
TRAINING = (*TRAINING_ROLES, "output", "side", "shards", "seed", "dry_run")
SCORING = ("model", "version", "output", "overwrite", "ratings", "events", "users", "items")
LISTS = ("top_k", "rank_by", "features", "for_users", *RULES, "include_seen", "explain", "for_baskets", "anonymous")
DELIVERY = ("format", "table", "force")


def spelt(name: str) -> str:
    return "--" + name.replace("_", "-")
