"""Store a small model of each family in the current format, with its scores. Run once per format version."""

import tempfile
from pathlib import Path

from sparkcf.cli import main
from sparkcf.engine import session
from sparkcf.store.version import FORMAT_VERSION
from tests.support import read, table_flags, write_shop

FAMILIES = {
    "lcrbm": ["lcrbm", "--set", "hidden=4"],
    "lcrbm-item": ["lcrbm", "--side", "item", "--set", "hidden=4"],
    "spectral": ["spectral", "--set", "rank=3", "--set", "solver=factored", "--set", "lambda=2"],
    "spectral-exact": ["spectral", "--set", "attribute_kernel=gaussian", "--set", "landmarks=5", "--set", "loss=huber"],
    "blend": ["blend", "--set", "hidden=4", "--set", "rank=3", "--set", "solver=factored"],
    "lcmf": ["lcmf", "--set", "rank=3", "--set", "lambda=1"],
    "knn": ["knn"],
    "bias": ["bias"],
}


def scores(run, fixtures, family, output):
    """Lists for stored users and for newcomers, which between them read every part of a model."""
    arrivals = [part for name in ("ratings", "users", "items") for part in (f"--{name}", fixtures / f"new-{name}.csv")]
    run("recommend", "--model", fixtures / family, *arrivals, "--top-k", 3, "--output", output)
    return read(output)


def run(*arguments):
    main(list(map(str, arguments)))


if __name__ == "__main__":
    target = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    target.mkdir()
    (target / "new-ratings.csv").write_text("user_id,item_id,rating\n0,1,5\n100,2,1\n100,3,4\n")
    (target / "new-users.csv").write_text("user_id,region,plan,age\n101,north,family,30\n")
    (target / "new-items.csv").write_text("item_id,genres,year\n100,drama|music,2020\n")
    session.start()
    with tempfile.TemporaryDirectory() as work:
        shop = write_shop(Path(work), users=24, items=16, per_user=12)
        for family, flags in FAMILIES.items():
            run("train", *flags, *table_flags(shop), "--set", "exposure_rank=4", "--output", target / family)
            expected = scores(run, target, family, shop / family)
            expected.to_csv(target / f"{family}.csv", index=False, float_format="%.6g")
    for marker in [*target.rglob(".*.crc"), *target.rglob("_SUCCESS")]:
        marker.unlink()
