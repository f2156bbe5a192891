"""The learnt ranker: retrieve each user's candidates, compute their features, and rerank them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.batches import chunks
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.models.trends import EVER
from sparkcf.ranking.candidates import CANDIDATES
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.features import Features, Owners, features_of, log_chances, personal_signals
from sparkcf.ranking.ranker import Ranker
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.reranker import Reranker, log_softmax
from sparkcf.ranking.retrieve import Retrieved, Retriever
from sparkcf.ranking.rules import Rules
from sparkcf.ranking.signal_set import Signals
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.signal import retrieval_scores

_RETRIEVAL_TO_LOGIT = 3.0


@dataclass(frozen=True)
class TwoStageRanker(Ranker):
    """A score is the item's share among the candidates. With no reranker, the first stage's order stands."""

    signals: Signals
    exposure: ExposureRanker
    reranker: Reranker | None
    cheap_length = CANDIDATES

    def user_blocks(self, users: int, items: int) -> Iterator[slice]:
        return chunks(users, 20_000)

    def retriever(self, scorer: Scorer, request: Request, rules: Rules) -> Retriever:
        return Retriever(self.signals, self.exposure, scorer, request, rules.eligible)

    def features(self, scorer: Scorer, block: Retrieved) -> tuple[Features, Owners]:
        signals = personal_signals(self.signals, self.exposure)
        scores = {name: signal.score(block.queries, block.candidates) for name, signal in signals.items()}
        return features_of(scores, self.signals, scorer, block.users, block.queries, block.candidates)

    def top_items(self, scorer: Scorer, users: Users, request: Request, rules: Rules) -> Lists:
        blocks = [NO_LISTS]
        for block in self.retriever(scorer, request, rules).blocks(users, rules):
            logits, candidates = self._new_items_by_text(self._logits(scorer, block, request), block), block.candidates
            shares = np.exp(np.maximum(log_softmax(logits.astype(np.float64), candidates.filled), -600))
            order = np.argsort(np.where(candidates.filled, -shares, 1), kind="stable")[:, : request.top_k]
            # Both stages hold min(k, eligible) items per user, so the second's order is written over the first's.
            rows, items, ranks, _ = block.lists.take(block.lists.ranks <= request.top_k)
            slots = order[rows, np.minimum(ranks, CANDIDATES) - 1]
            items = np.where(ranks <= CANDIDATES, candidates.items[rows, slots], items)
            scores = shares[rows, slots] * np.minimum(CANDIDATES / ranks, 1)
            blocks.append(Lists(rows + block.part.start, items, ranks, scores))
        return Lists.joined(blocks)

    def continued(self, scorer: Scorer, users: Users, request: Request, rules: Rules, last_scores: Floats) -> Lists:
        blocks = [NO_LISTS]
        for block in self.retriever(scorer, replace(request, exact=True), rules).blocks(users, rules):
            rows, (_, items, ranks, _) = block.lists.rows + block.part.start, block.lists
            blocks.append(Lists(rows, items, ranks, last_scores[rows] * CANDIDATES / (CANDIDATES + ranks)))
        return Lists.joined(blocks)

    def _logits(self, scorer: Scorer, block: Retrieved, request: Request) -> Floats:
        candidates = block.candidates
        if self.reranker is None:
            listed = block.lists.take(block.lists.ranks <= CANDIDATES)
            cells = candidates.cells(listed.rows, listed.items)[:, None]
            return candidates.summed(cells, np.full(cells.shape, _RETRIEVAL_TO_LOGIT), listed.scores[:, None])[:, 0]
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
        """The reranker learnt from items with a history. So new ones keep the ranks it gave them, in text's order."""
        signals, candidates = self.signals, block.candidates
        is_new = (
            candidates.filled & signals.has_words[candidates.items] & (signals.trend.seen[EVER, candidates.items] == 0)
        )
        if not is_new.any():
            return logits
        nearness = retrieval_scores(signals.personal[TEXT], block.queries, candidates)[is_new]
        (rows, slots), given = np.nonzero(is_new), logits[is_new]
        logits[rows, slots[np.lexsort((given, nearness, rows))]] = given[np.lexsort((given, rows))]
        return logits
