"""`sparkcf movielens`."""

import shlex
from pathlib import Path

from sparkcf.cli.call import Call
from sparkcf.models.registry import MAIN_MODELS
from sparkcf.samples.movielens import read_movielens


def movielens(call: Call) -> None:
    """Turn a MovieLens download into parquet."""
    call.require("output")
    tables = read_movielens(Path(call.get("folder")))
    output = call.output()
    with output.staged() as place:
        for name, table in tables.items():
            (place / name / "part-0.parquet").write(table.to_parquet(index=False))
    for name, table in tables.items():
        print(f"{output.target / name}: {len(table):,} rows")
    flags = " ".join(
        f"--{name} {shlex.quote(str(output.target / name))}" for name in ("ratings", "users", "items") if name in tables
    )
    print(f"Next: sparkcf train {MAIN_MODELS[0]} {flags} --output model")
