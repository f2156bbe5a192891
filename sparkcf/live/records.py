"""Between what a bundle binds and the plain values that an archive holds."""

from dataclasses import asdict, replace
from typing import Any, TypeAlias

import pandas as pd

from sparkcf.core.rank_by import RankBy
from sparkcf.dataset.shop_features.rows import FeatureSchema
from sparkcf.dataset.shop_features.snapshot import Snapshot
from sparkcf.io.roles import TableRole
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import Caps, Reserves, Rules
from sparkcf.scoring.core.bound_rules import BoundRules, UserTable
from sparkcf.scoring.core.keyed_table import KeyedTable
from sparkcf.scoring.core.shop_features import CurrentFeatures

Plain: TypeAlias = dict[str, Any]


def plain_rules(rules: BoundRules) -> Plain:
    general = rules.general
    return {
        "eligible": general.eligible,
        "caps": general.caps and list(general.caps),
        "max_repeats": general.max_repeats,
        "reserves": general.reserves and [general.reserves.members, list(general.reserves.places)],
        "keyed": list(map(_plain_keyed, rules.keyed)),
        "per_user": {name: [table.role.value, table.name] for name, table in rules.per_user.items()},
        "stored_columns": rules.stored_columns,
    }


def rules_from(plain: Plain) -> BoundRules:
    caps = plain["caps"]
    reserves = plain["reserves"]
    general = Rules(
        eligible=plain["eligible"],
        caps=caps and Caps(*caps),
        max_repeats=plain["max_repeats"],
        reserves=reserves and Reserves(reserves[0], tuple(reserves[1])),
    )
    per_user = {key: UserTable(TableRole(role), name) for key, (role, name) in plain["per_user"].items()}
    return BoundRules(general, list(map(_keyed_from, plain["keyed"])), per_user, plain["stored_columns"])


def _plain_keyed(table: KeyedTable) -> Plain:
    return {
        "role": table.role.value,
        "name": table.name,
        "groups": table.keys.index.to_numpy(int),
        "keys": {name: cells.fillna("").to_numpy(object) for name, cells in table.keys.items()},
        "matrix": table.matrix,
    }


def _keyed_from(plain: Plain) -> KeyedTable:
    keys = pd.DataFrame(plain["keys"], plain["groups"], dtype=object)
    return KeyedTable(TableRole(plain["role"]), plain["name"], keys, plain["matrix"])


def plain_features(features: CurrentFeatures) -> Plain:
    return {"snapshot": dict(vars(features.snapshot)), "schemas": [asdict(schema) for schema in features.schemas]}


def features_from(plain: Plain) -> CurrentFeatures:
    return CurrentFeatures(Snapshot(**plain["snapshot"]), [FeatureSchema(**schema) for schema in plain["schemas"]])


def plain_request(request: Request) -> Plain:
    """Leaves out when to compile the loops, which one query never repays."""
    plain = asdict(request) | {"rank_by": request.rank_by.value}
    del plain["compiled_from"]
    return plain


def request_from(plain: Plain) -> Request:
    return replace(Request(**plain), rank_by=RankBy(plain["rank_by"]))
