"""`sparkcf recommend`, `predict`, `similar`, `audience`, `export` and `bundle`."""

from typing import Any

from sparkcf.api.bundling import HeldBack
from sparkcf.api.model import Model, open_version
from sparkcf.cli.call import Call
from sparkcf.cli.flags import LISTS, spelt
from sparkcf.cli.scores_output import ScoresWriter
from sparkcf.cli.status import GATE_STATUS, Failure
from sparkcf.core.setting_groups import ListSettings, all_declared
from sparkcf.core.settings import as_plain, build, declared
from sparkcf.errors import InputError
from sparkcf.models.registry import MODELS
from sparkcf.scoring.core.request import require_top_k
from sparkcf.scoring.rules import OF_AUDIENCES, OF_SIMILAR, RULES
from sparkcf.store.version import ModelVersion

LATE_ROWS = ("ratings", "events", "users", "items")
SIMILAR = ("top_k", "relation", "for_items", "items", "features", *OF_SIMILAR)
BUNDLE = ("rank_by", "features", *RULES, "include_seen", "force")
AUDIENCE = ("for_items", "top_k", "for_users", "include_seen", "max_per_user", *OF_AUDIENCES)


def recommend(call: Call) -> None:
    """Write every user's top items; or each basket's, or an anonymous visitor's."""
    options = call.flags(*LISTS, *LATE_ROWS) | ranking_settings(call)
    writer = _open_writer(call)
    rows = writer.model.recommend(**options)
    if call.get("for_baskets"):
        writer.write_counted(rows, "recommend --for-baskets")
    elif call.get("anonymous"):
        writer.write_counted(rows, "recommend --anonymous")
    else:
        writer.write_summarised(rows, "recommend")


def predict(call: Call) -> None:
    """Write a prediction for each pair in a table."""
    call.require("pairs")
    writer = _open_writer(call)
    rows = writer.model.predict(**call.flags("pairs", "probabilities", *LATE_ROWS))
    writer.write_summarised(rows, "predict")


def score(call: Call) -> None:
    """`predict` when given --pairs, and otherwise `recommend`."""
    if call.get("pairs"):
        for name in ("for_users", *RULES, "explain", "for_baskets", "anonymous", "nested"):
            if call.get(name):
                raise InputError(f"{spelt(name)} does not go with --pairs.")
        predict(call)
    elif call.get("probabilities"):
        raise InputError("--probabilities needs --pairs.")
    else:
        recommend(call)


def similar(call: Call) -> None:
    """Write each item's alternatives, or what is bought with it."""
    writer = _open_writer(call)
    rows = writer.model.similar(**call.flags(*SIMILAR), **ranking_settings(call))
    writer.write_counted(rows, "similar --for-items" if call.get("for_items") else "similar")


def audience(call: Call) -> None:
    """Write the best users for each of some items."""
    call.require("for_items")
    options = call.flags(*AUDIENCE, *LATE_ROWS) | ranking_settings(call)
    writer = _open_writer(call)
    writer.write_counted(writer.model.audience(**options), "audience")


def export(call: Call) -> None:
    """Write a vector for each user and item, for a vector index or another model."""
    writer = _open_writer(call, as_table=False)
    vectors = writer.model.export(**call.flags(*LATE_ROWS), **ranking_settings(call))
    writer.write(vectors._asdict(), "export")
    users = writer.counter.rows("users")
    items = writer.counter.rows("items")
    print(f"Wrote vectors for {users:,} users and {items:,} items to {writer.output.target}")


def bundle(call: Call) -> None:
    """Write all that live lists need, for `sparkcf.Recommender` and `sparkcf serve`."""
    options = call.flags(*BUNDLE, *LATE_ROWS, "overwrite") | ranking_settings(call)
    call.require("model", "output")
    target = call.output().target
    version = open_model(call)
    try:
        Model(version, call.reader).bundle(str(target), **options)
    except HeldBack as error:
        raise Failure(GATE_STATUS, str(error)) from None
    print(f"Wrote a bundle of {version.manifest['model']} version {version.manifest['version']} to {target}")
    print(f"Next: sparkcf serve --bundle {target} --port 8000, or in Python, sparkcf.Recommender({str(target)!r})")


def ranking_settings(call: Call) -> dict[str, Any]:
    """Returns the checked settings for lists. A config file may hold any model's too, which are passed over."""
    of_models = {name for model in MODELS.values() for name in all_declared(model.settings)}
    only_for_training = of_models - set(declared(ListSettings))
    values = {name: value for name, value in call.file_settings.items() if name not in only_for_training}
    values |= call.assigned
    checked = as_plain(build(ListSettings, values))
    return {name: value for name, value in checked.items() if name in values}


def open_model(call: Call) -> ModelVersion:
    version = open_version(call.spark, call.get("model"), call.get("version"))
    call.version = version.manifest["version"]
    return version


def _open_writer(call: Call, as_table: bool = True) -> ScoresWriter:
    """Returns a writer of the model's scores. What is wrong with the flags is refused before Spark starts."""
    require_top_k(call.get("top_k"))
    ranking_settings(call)
    call.require("model", "output")
    output = call.scores_output() if as_table else call.output()
    return ScoresWriter(output, open_model(call), call)
