"""The learnt ranker: retrieve each user's candidates, compute their features, and rerank them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.caching import LruCache
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.features.columns import features_of, log_chances
from sparkcf.ranking.features.matrix import ColumnSources, Features
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.rankers.ranker import Ranker
from sparkcf.ranking.request import Request
from sparkcf.ranking.reranking.reranker import Reranker, softmax_shares
from sparkcf.ranking.retrieval.lazy_ranking import LazyRanking
from sparkcf.ranking.retrieval.retriever import Retrieved, Retriever
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.rules.rules import Ranking
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.signal_set import Signals

_RETRIEVAL_TO_LOGIT = 3.0


@dataclass(frozen=True)
class TwoStageRanker(Ranker):
    """A score is the item's share among the candidates. With no reranker, the first stage's order stands."""

    signals: Signals
    exposure: ExposureRanker
    reranker: Reranker | None
    searched_items: int
    _retrievers: LruCache[Retriever] = field(default_factory=LruCache, init=False, repr=False, compare=False)

    def rankings(self, scorer: Scorer, users: Users, request: Request) -> Iterator[tuple[slice, Ranking]]:
        retriever = self.retriever(scorer, request, for_reranker=bool(self.reranker))
        search = retriever.search.afresh()
        for block in retriever.blocks(users, request.include_seen):
            if self.reranker:
                logits = self._reranked_logits(self.reranker, scorer, block, request)
            else:
                logits = self._first_stage_logits(block)
            yield block.part, self._ranking(retriever, search, block, logits)

    def retriever(self, scorer: Scorer, request: Request, for_reranker: bool) -> Retriever:
        """Returns the request's retriever. It is kept, since its pools take far longer to make than a list."""
        make = partial(Retriever, self.signals, self.exposure, scorer, request, self.searched_items, for_reranker)
        # A retriever holds its scorer, so no other can get that id.
        return self._retrievers.get((id(scorer), request.long_tail, request.exact, for_reranker), make)

    def features(self, scorer: Scorer, block: Retrieved) -> tuple[Features, ColumnSources]:
        signals = self.signals.all_signals(self.exposure, scorer)
        scores = {name: signal.score(block.queries, block.candidates) for name, signal in signals.items()}
        return features_of(scores, self.signals, scorer, block.queries, block.candidates)

    def _reranked_logits(self, reranker: Reranker, scorer: Scorer, block: Retrieved, request: Request) -> Floats:
        candidates = block.candidates
        features, _ = self.features(scorer, block)
        logits = reranker.logits(features)
        if request.long_tail:
            logits += np.log(self.exposure.long_tail_factors(slice(None), request.long_tail))[candidates.items]
        learnt_good_from = scorer.goal.good_from
        if learnt_good_from is not None and learnt_good_from != request.good_from:
            # The reranker learnt another idea of a good rating, so the model corrects for the difference.
            asked = log_chances(scorer, block.queries.users, candidates, request.good_from)
            learnt = log_chances(scorer, block.queries.users, candidates, learnt_good_from)
            logits += asked - learnt
        return logits

    def _first_stage_logits(self, block: Retrieved) -> Floats:
        """Returns the first stage's scores. New items keep the ranks that they won, but in the order of their text."""
        candidates = block.candidates
        logits = _RETRIEVAL_TO_LOGIT * candidates.placed(block.lists)
        is_new = candidates.filled & self.signals.is_new_with_words[candidates.items]
        if not is_new.any():
            return logits
        nearness = self.signals.personal[TEXT].retrieval_scores(block.queries, candidates)[is_new]
        rows, slots = np.nonzero(is_new)
        of_new = logits[is_new]
        by_text = np.lexsort((of_new, nearness, rows))
        by_logit = np.lexsort((of_new, rows))
        logits[rows, slots[by_text]] = of_new[by_logit]
        return logits

    def _ranking(self, retriever: Retriever, search: Search, block: Retrieved, logits: Floats) -> Ranking:
        """Returns the candidates by their logits, and below them every other item in the first stage's order."""
        candidates = block.candidates
        shares, just_below = softmax_shares(logits, candidates.filled)
        if self.reranker:
            # A stored reranker that reads no degrees has new items among its candidates, and would favour them.
            shares[self.signals.is_new[candidates.items]] = -np.inf

        others = _OtherItems(block, just_below, block.lists.last_scores(len(logits)))
        items = np.hstack([candidates.items, block.linked.items])
        scores = np.hstack([shares, others.linked_scores()])
        return LazyRanking(items, scores, just_below, search, partial(retriever.scores, block), others.below_candidates)


@dataclass(frozen=True)
class _OtherItems:
    """Scores for the items that are not candidates, which keep the first stage's order below every candidate."""

    block: Retrieved
    ceilings: Floats  # per user, a score just below the candidates'
    last_retrieved: Floats  # per user, the first stage's score for the last candidate

    def linked_scores(self) -> Floats:
        """Returns scores for the linked items that did not become candidates. No pool's scores have their votes."""
        linked = self.block.linked
        is_other = linked.filled & ~self.block.candidates.holds(linked.items)
        rows = np.arange(len(is_other))[:, None]
        return np.where(is_other, self.below_candidates(rows, self.block.linked_scores), -np.inf)

    def below_candidates(self, rows: Ints, first_stage_scores: Floats) -> Floats:
        gaps = _RETRIEVAL_TO_LOGIT * (first_stage_scores - self.last_retrieved[rows])
        return self.ceilings[rows] * expit(np.maximum(gaps, -80))
