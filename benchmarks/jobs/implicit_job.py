"""Another peer: the ALS of the `implicit` package, in one process.

python implicit_job.py EVENTS LISTS PARAMS_AS_JSON [USERS]
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse as sp
from implicit.als import AlternatingLeastSquares


def main(events: str, lists: str, params: str, wanted: str = "") -> None:
    began, chosen, rows = time.monotonic(), json.loads(params), pd.read_parquet(events, columns=["user_id", "item_id"])
    (users, user_ids), (items, item_ids) = (pd.factorize(rows[name]) for name in rows)
    counts = sp.csr_matrix((np.ones(len(rows), np.float32), (users, items)))
    model = AlternatingLeastSquares(
        chosen["rank"], chosen["reg"], chosen["alpha"], iterations=chosen["iterations"], random_state=0
    )
    model.fit(counts, show_progress=False)
    print(f"trained after {time.monotonic() - began:.1f} s")
    listed = np.arange(len(user_ids))
    if wanted:
        listed = listed[user_ids.isin(pd.read_parquet(wanted)["user_id"])]
    best = model.recommend(listed, counts[listed], 10)[0]
    columns = {
        "user_id": user_ids[listed].repeat(10),
        "item_id": item_ids[best.ravel()],
        "rank": np.tile(np.arange(1, 11), len(best)),
    }
    pd.DataFrame(columns).to_parquet(lists)


if __name__ == "__main__":
    main(*sys.argv[1:])
