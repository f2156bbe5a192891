"""Ways in which an export breaks. Each takes the log, which of its rows are hit, and a random generator."""

import numpy as np
import pandas as pd

from sparkcf.core.clock import DAY


def changed(column, values):
    return lambda log, hit, rng: log.assign(**{column: log[column].mask(hit, values(log, rng))})


def shuffled(column):
    def damage(log, hit, rng):
        values = log[column].to_numpy().copy()
        values[hit] = rng.permutation(values[hit])
        return log.assign(**{column: values})

    return damage


def lost(which):
    return lambda log, hit, rng: log[~(hit & which(log, rng))]


def of_some(column):
    return lambda log, rng: log[column].isin(log[column].drop_duplicates().sample(frac=0.6, random_state=rng))


DAMAGES = {
    "rows lost": lost(lambda log, _: True),
    "purchases lost": lost(lambda log, _: log["event"] == "purchase"),
    "views lost": lost(lambda log, _: log["event"] == "view"),
    "some users' rows lost": lost(of_some("user_id")),
    "some items' rows lost": lost(of_some("item_id")),
    "loaded twice": lambda log, hit, _: pd.concat([log, log[hit]], ignore_index=True),
    "loaded twice, an hour apart": lambda log, hit, _: pd.concat([log, log[hit].eval("timestamp = timestamp - 3600")]),
    "a new format of user id": changed("user_id", lambda log, _: "u-" + log["user_id"]),
    "a new format of item id": changed("item_id", lambda log, _: "sku-" + log["item_id"]),
    "one user id": changed("user_id", lambda *_: "d41d8cd9"),
    "one item id": changed("item_id", lambda *_: "x"),
    "no user id": changed("user_id", lambda *_: None),
    "no item id": changed("item_id", lambda *_: ""),
    "row numbers for users": changed("user_id", lambda log, _: "row " + log.index.astype(str)),
    "item ids cut short": changed("item_id", lambda log, _: log["item_id"].str[:2]),
    "user ids cut short": changed("user_id", lambda log, _: log["user_id"].str[:2]),
    "items shuffled": shuffled("item_id"),
    "users shuffled": shuffled("user_id"),
    "times shuffled": shuffled("timestamp"),
    "ids swapped": lambda log, hit, _: log.assign(
        user_id=log["user_id"].mask(hit, log["item_id"]), item_id=log["item_id"].mask(hit, log["user_id"])
    ),
    "times of 0": changed("timestamp", lambda *_: 0),
    "times in 2099": changed("timestamp", lambda *_: 4_080_000_000),
    "times of the export": changed("timestamp", lambda log, _: log["timestamp"].max()),
    "times a year early": changed("timestamp", lambda log, _: log["timestamp"] - 365 * DAY),
    "times a month late": changed("timestamp", lambda log, _: log["timestamp"] + 30 * DAY),
    "times in days": changed("timestamp", lambda log, _: log["timestamp"] // DAY),
    "kinds blank": changed("event", lambda *_: ""),
    "kinds renamed": changed("event", lambda log, _: log["event"] + " v2"),
    "amounts negative": changed("quantity", lambda log, _: -log["quantity"]),
    "amounts in thousandths": changed("quantity", lambda log, _: log["quantity"] * 1000),
}


def damaged(log, name, days, share, seed):
    """In so large a share of the rows of the last so many days."""
    rng, last = np.random.default_rng(seed), log["timestamp"].max() // DAY
    hit = (log["timestamp"] // DAY > last - days).to_numpy() & (rng.random(len(log)) < share)
    return DAMAGES[name](log, hit, rng)
