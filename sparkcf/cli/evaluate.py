"""`sparkcf evaluate`."""

from sparkcf.cli.call import Call
from sparkcf.cli.results import as_json, write_files
from sparkcf.cli.score import open_model, ranking_settings
from sparkcf.model import Model
from sparkcf.workflows.sections import evaluation_sections


def evaluate(call: Call) -> None:
    """Measure a model against test ratings or events."""
    call.require("model", "test")
    settings = ranking_settings(call)
    output = call.output() if call.get("output") else None
    version, tables = open_model(call, "test", "ratings", "events", "users", "items")
    model = Model(version, call.names)
    metrics = model.evaluate(top_k=call.get("top_k"), rank_by=call.get("rank_by"), **tables, **settings)
    print(*(section.as_text() for section in evaluation_sections(metrics)), sep="\n\n")
    if output:
        write_files(output, {"metrics.json": as_json({**metrics, "version": model.manifest["version"]})})
