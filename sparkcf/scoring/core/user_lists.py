"""Each user's top items, with a prediction, a basis and perhaps a reason for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkcf.core.arrays import Floats, Ints, Strings
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models.scorer import BASES
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Lists, Request
from sparkcf.scoring.core.block import Block, wanted_users
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.model import ScoringModel
from sparkcf.scoring.core.request import query_batches


@dataclass(frozen=True)
class UserLists:
    """The lists of a batch of users. Each array has a value for each listed item, and is made when it is asked for."""

    lists: Lists
    because: pa.Array  # the id of the item in the user's history that explains it, or null
    _pipeline: Pipeline
    _users: Users
    _compiles: bool

    @cached_property
    def user_ids(self) -> Strings:
        return self._users.ids[self.lists.rows]

    @cached_property
    def item_ids(self) -> Strings:
        return self._pipeline.scorer.item_ids[self.lists.items]

    @cached_property
    def basis(self) -> Ints:
        """Returns positions in `BASES`."""
        return self._pipeline.basis(self._users, self.lists.rows, self.lists.items)

    @property
    def predictions(self) -> Floats:
        scorer = self._pipeline.scorer
        with compiling(self._compiles):
            return scorer.reported(scorer.predict(self._users, self.lists.rows, self.lists.items))

    @property
    def users_without_list(self) -> int:
        """Returns for how many nothing is eligible."""
        return len(self._users) - int((self.lists.ranks == 1).sum())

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
        because = pa.nulls(len(lists.items), pa.string())
        if explain:
            causes = reasons(pipeline, users, lists, request, rules)
            because = pa.array(scorer.item_ids[causes], pa.string(), mask=causes == UNKNOWN)
        yield UserLists(lists, because, pipeline, users, len(users) >= request.compiled_from)


def basis_names(basis: Ints) -> pa.Array:
    return pa.array(BASES).take(pa.array(basis))
