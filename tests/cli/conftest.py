import numpy as np
import pytest

from sparkcf.samples.shop import DAY, START
from tests.support import log_flags, shop_log


@pytest.fixture(scope="session")
def grocer(cli, tmp_path_factory):
    """A folder with a log that has orders and guests, users with stores, items with prices, and its `model`."""
    folder, (frames, test) = tmp_path_factory.mktemp("grocer"), shop_log(users=300, items=120)
    events = frames.events.assign(order_id=lambda rows: rows["user_id"] * 1000 + (rows["timestamp"] - START) // DAY)
    events.assign(user_id=events["user_id"].astype("Int32").mask(events["order_id"] % 7 == 0)).to_parquet(
        folder / "events"
    )
    users, items = frames.users[["user_id"]], frames.items[["item_id"]]
    users.assign(Store=users["user_id"] % 3 + 1, region=np.where(users["user_id"] < 100, "North", "South")).to_parquet(
        folder / "users"
    )
    items.assign(brand=[f"Brand {item % 4}" for item in items["item_id"]], price=items["item_id"] / 4).to_csv(
        folder / "items", index=False
    )
    test.to_parquet(folder / "test")
    cli(
        "train",
        "spectral",
        *log_flags(folder),
        "--output",
        folder / "model",
        "--set",
        "epochs=1",
        "--set",
        "exposure_rounds=1",
    )
    return folder
