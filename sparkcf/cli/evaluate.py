"""`sparkcf evaluate`."""

from sparkcf.api.model import Model
from sparkcf.cli.call import Call
from sparkcf.cli.results import as_json, write_files
from sparkcf.cli.score import LATE_ROWS, open_model, ranking_settings
from sparkcf.evaluation.reports.sections import evaluation_sections


def evaluate(call: Call) -> None:
    """Measure a model against test ratings or events."""
    call.require("model", "test")
    settings = ranking_settings(call)
    output = call.output() if call.get("output") else None
    model = Model(open_model(call), call.reader)
    metrics = model.evaluate(**call.flags("test", "top_k", "rank_by", *LATE_ROWS), **settings)
    print(*(section.as_text() for section in evaluation_sections(metrics)), sep="\n\n")
    if output:
        write_files(output, {"metrics.json": as_json({**metrics, "version": model.manifest["version"]})})
