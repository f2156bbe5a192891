"""Each user's top items, with a prediction, a basis and perhaps a reason for each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkcf.core.arrays import Floats, Ints, Strings
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models.scorer import BASES
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Lists, Request
from sparkcf.scoring.core.block import Block, wanted_users
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.model import ScoringModel
from sparkcf.scoring.core.request import query_batches


@dataclass(frozen=True)
class UserLists:
    """The lists of a batch of users. Each array has a value for each listed item."""

    lists: Lists
    user_ids: Strings
    item_ids: Strings
    predictions: Floats
    basis: Ints  # positions in `BASES`
    because: pa.Array  # the id of the item in the user's history that explains it, or null
    users_without_list: int  # for whom nothing is eligible

    def to_arrow(self) -> pa.RecordBatch:
        columns = {
            "user": pa.array(self.user_ids, pa.string()),
            "item": pa.array(self.item_ids, pa.string()),
            "rank": self.lists.ranks.astype(np.int32),
            "score": self.lists.scores,
            "prediction": self.predictions,
            "basis": basis_names(self.basis),
            "because": self.because,
        }
        return pa.RecordBatch.from_pydict(columns)


def user_lists(
    model: ScoringModel, block: Block, request: Request, bound_rules: BoundRules, explain: bool = False
) -> Iterator[UserLists]:
    """Yields the lists of the block's wanted users, or of all its users, a batch at a time."""
    pipeline = model.pipeline
    scorer = model.scorer
    everyone = model.users(block, wanted_users(block))
    everyones_rules = bound_rules.of_users(everyone.ids, block, scorer.catalogue)
    for batch in query_batches(len(everyone), request):
        users = everyone[batch]
        rules = everyones_rules[batch]
        lists = pipeline.top_items(users, request, rules)
        with compiling(len(users) >= request.compiled_from):
            predictions = scorer.predict(users, lists.rows, lists.items)
        because = pa.nulls(len(lists.items), pa.string())
        if explain:
            causes = reasons(pipeline, users, lists, request, rules)
            because = pa.array(scorer.item_ids[causes], pa.string(), mask=causes == UNKNOWN)
        yield UserLists(
            lists=lists,
            user_ids=users.ids[lists.rows],
            item_ids=scorer.item_ids[lists.items],
            predictions=scorer.reported(predictions),
            basis=pipeline.basis(users, lists.rows, lists.items),
            because=because,
            users_without_list=len(users) - int((lists.ranks == 1).sum()),
        )


def basis_names(basis: Ints) -> pa.Array:
    return pa.array(BASES).take(pa.array(basis))
