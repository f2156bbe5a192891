"""`sparkcf evaluate`."""

from sparkcf.api.lists import judge_lists
from sparkcf.api.model import Model
from sparkcf.cli.call import Call
from sparkcf.cli.config import merged
from sparkcf.cli.results import as_json, write_files
from sparkcf.cli.score import LATE_ROWS, open_model, ranking_settings
from sparkcf.core.setting_groups import all_declared
from sparkcf.errors import InputError
from sparkcf.evaluation.reports.sections import evaluation_sections, given_lists_section


def evaluate(call: Call) -> None:
    """Measure a model, or any table of lists, against test ratings or events."""
    if call.get("lists"):
        return _of_lists(call)
    call.require("model", "test")
    settings = ranking_settings(call)
    output = call.output() if call.get("output") else None
    model = Model(open_model(call), call.reader)
    metrics = model.evaluate(**call.flags("test", "top_k", "rank_by", "features", *LATE_ROWS), **settings)
    print(*(section.as_text() for section in evaluation_sections(metrics)), sep="\n\n")
    if output:
        write_files(output, {"metrics.json": as_json({**metrics, "version": model.manifest["version"]})})


def _of_lists(call: Call) -> None:
    """Measures tables of lists. A config file may hold a model's settings too, which are passed over."""
    call.require("test")
    if "model" in call.given:
        raise InputError("--lists does not go with --model. Write that model's lists with `recommend`, and give both.")
    output = call.output() if call.get("output") else None
    shared = {name: value for name, value in call.file_settings.items() if name in all_declared()}
    metrics = judge_lists(
        call.reader,
        call.get("lists"),
        call.get("test"),
        call.get("top_k"),
        call.flags(*LATE_ROWS),
        merged(shared, call.assigned),
    )
    print("", given_lists_section(metrics).as_text(), "", metrics["verdict"], sep="\n")
    if output:
        write_files(output, {"metrics.json": as_json({**metrics, "version": None})})
