"""Printing and writing what `evaluate`, `compare`, `tune` and `reproduce` find."""

import json
from typing import Any

from sparkcf.evaluation.reports.page import Section, page
from sparkcf.io.outputs.folder_output import FolderOutput


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode()


def write_files(output: FolderOutput, files: dict[str, bytes]) -> None:
    with output.staged() as place:
        for name, content in files.items():
            (place / name).write(content)
    print(f"\nWrote {', '.join(files)} in {output.target}")


def report(
    output: FolderOutput, title: str, verdict: str, sections: list[Section], results: Any, **more: bytes
) -> None:
    print("", *(section.as_text() for section in sections if not section.is_prose), verdict, sep="\n\n")
    write_files(output, {"report.html": page(title, verdict, sections), "results.json": as_json(results), **more})
