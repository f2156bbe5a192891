"""What a comparison found, in sentences."""

from sparkcf.core.metrics import NDCG, Metric
from sparkcf.evaluation.compare import Result
from sparkcf.evaluation.intervals import Interval
from sparkcf.models.registry import entry

_FLATTERS = (
    "These rows have times, and a random split lets every model learn from the future, which flatters them all. "
    "Use --split time to see what to expect."
)


def verdict(metric: Metric, finished: list[Result]) -> str:
    if not finished:
        return "Every model failed."
    by_lists = best_lists_first(finished)
    sentences = [_of_lists(by_lists), _against_als(by_lists)]
    if metric is not NDCG:
        sentences.append(_of_predictions(finished[0]))
    if finished[0]["split"]["flatters"]:
        sentences.append(_FLATTERS)
    return " ".join(filter(None, sentences))


def best_lists_first(finished: list[Result]) -> list[Result]:
    """Returns the results by their nDCG. A tie goes to the simple baseline."""
    return sorted(finished, key=lambda each: (-(each["ndcg_at_10"] or 0), each["model"] != each["simple_baseline"]))


def _of_lists(results: list[Result]) -> str:
    best = results[0]
    simple = best["simple_baseline"]
    ndcg = best["ndcg_at_10"]
    if ndcg is None:
        return "No test user has anything left to find, so the lists cannot be told apart."
    lead = f"{best['model']} makes the best lists, with {NDCG.label} {ndcg:.4f}"
    if simple is None:
        return f"{lead}. No simple baseline was run to set beside it."
    gap = best["ndcg_over_simple"]
    if best["model"] == simple or not gap:
        return f"{lead}. It is a simple baseline, and no model beat it."
    theirs = next(each["ndcg_at_10"] for each in results if each["model"] == simple)
    share = f"{ndcg / theirs - 1:.0%} above" if theirs else "above"
    return f"{lead}: {share} {simple}, the best simple baseline. The gap is {gap['difference']:.4f} {_doubt(gap, 1)}."


def _against_als(results: list[Result]) -> str:
    best = results[0]
    name = best["against"]
    gap = best["ndcg_difference"]
    theirs = next(each["ndcg_at_10"] for each in results if each["model"] == name)
    if not (gap and entry(name.partition(":")[0]).needs_spark) or best["model"] == name:
        return ""
    return f"Spark's ALS ({name}) reaches {theirs:.4f}, which is {gap['difference']:.4f} lower {_doubt(gap, 1)}."


def _of_predictions(best: Result) -> str:
    lead = f"{best['model']} is the most accurate, with RMSE {best['rmse']:.4f}"
    gap = best["rmse_difference"]
    if best["model"] == best["against"] or not gap:
        return f"{lead}."
    return f"{lead}: {-gap['difference']:.4f} below {best['against']} {_doubt(gap, -1)}."


def _doubt(gap: Interval, sign: int) -> str:
    least, most = sorted([sign * gap["low"], sign * gap["high"]])
    return f"(95% interval {least:.4f} to {most:.4f}), {'a clear lead' if least > 0 else 'which may be chance'}"
