"""The learnt ranker: retrieve each user's candidates, compute their features, and rerank them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.features.columns import Features, Owners, features_of, log_chances, personal_signals
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.rankers.ranker import Ranker
from sparkcf.ranking.request import Request
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.retrieval.retriever import Retrieved, Retriever
from sparkcf.ranking.retrieval.shortlist import Shortlist, softmax_shares
from sparkcf.ranking.rules.rules import Order
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.signal_set import Signals

_RETRIEVAL_TO_LOGIT = 3.0


@dataclass(frozen=True)
class TwoStageRanker(Ranker):
    """A score is the item's share among the candidates. With no reranker, the first stage's order stands."""

    signals: Signals
    exposure: ExposureRanker
    reranker: Reranker | None

    def features(self, scorer: Scorer, block: Retrieved) -> tuple[Features, Owners]:
        signals = personal_signals(self.signals, self.exposure, scorer)
        scores = {name: signal.score(block.queries, block.candidates) for name, signal in signals.items()}
        return features_of(scores, self.signals, scorer, block.users, block.queries, block.candidates)

    def orders(self, scorer: Scorer, users: Users, request: Request) -> Iterator[tuple[slice, Order]]:
        retriever = Retriever(self.signals, self.exposure, scorer, request, for_reranker=bool(self.reranker))
        for block in retriever.blocks(users):
            yield block.part, self._order(scorer, retriever, block, request)

    def _order(self, scorer: Scorer, retriever: Retriever, block: Retrieved, request: Request) -> Order:
        """The reranked candidates, and then every other item in the first stage's order."""
        logits, candidates = self._logits(scorer, block, request), block.candidates
        (shares, ceilings), last = softmax_shares(logits, candidates.filled), np.zeros(len(logits))
        last[block.lists.rows] = block.lists.scores
        if self.reranker:  # one that reads no degrees has new items among its candidates, and would favour them
            shares[self.signals.is_new[candidates.items]] = -np.inf

        def continued(rows: Ints | slice, scores: Floats) -> Floats:
            # An item outside the candidates' pool may score above the last of them.
            return ceilings[rows, None] * expit(np.maximum(_RETRIEVAL_TO_LOGIT * (scores - last[rows, None]), -80))

        is_further = block.linked.filled & ~candidates.holds(block.linked.items)
        return Shortlist(
            np.hstack([candidates.items, block.linked.items]),
            np.hstack([shares, np.where(is_further, continued(slice(None), block.of_linked), -np.inf)]),
            ceilings,
            retriever.search,
            lambda rows, pool: continued(rows, retriever.scores(block, rows, pool)),
        )

    def _logits(self, scorer: Scorer, block: Retrieved, request: Request) -> Floats:
        candidates = block.candidates
        if self.reranker is None:
            return self._new_items_by_text(_RETRIEVAL_TO_LOGIT * candidates.placed(block.lists), block)
        logits = self.reranker.logits(self.features(scorer, block)[0])
        if request.long_tail:
            logits += np.log(self.exposure.long_tail_factors(slice(None), request.long_tail))[candidates.items]
        if (learnt := scorer.goal.good_from) not in (None, request.good_from):
            wanted, usual = (
                log_chances(scorer, block.users, candidates, each) for each in (request.good_from, learnt or 0)
            )
            logits += wanted - usual
        return logits

    def _new_items_by_text(self, logits: Floats, block: Retrieved) -> Floats:
        """New items that are candidates keep the ranks that they were given, but in the order of their text."""
        signals, candidates = self.signals, block.candidates
        is_new = candidates.filled & signals.is_new_with_words[candidates.items]
        if not is_new.any():
            return logits
        nearness = signals.personal[TEXT].retrieval_scores(block.queries, candidates)[is_new]
        (rows, slots), given = np.nonzero(is_new), logits[is_new]
        logits[rows, slots[np.lexsort((given, nearness, rows))]] = given[np.lexsort((given, rows))]
        return logits
