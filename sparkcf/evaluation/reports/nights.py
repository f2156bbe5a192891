"""The morning reports as sentences, a table and plots."""

from collections import Counter

from sparkcf.core.metrics import NDCG
from sparkcf.evaluation.reports import plots
from sparkcf.evaluation.reports.page import Section
from sparkcf.store.nights import Night

_MEANING = (
    "Each training measures the top 10 of the version that was served until then, without your rules, on a sample of\n"
    "the rows that came since. nDCG is 1 for a perfect list. The lead is over the baseline, with its 95% interval.\n"
    "Changed is the share of the new version's top 10 that the previous one did not list. Times are in UTC."
)


def in_words(night: Night) -> str:
    """Returns a sentence on how the previous lists did, and one on how much the new ones differ."""
    if night.not_measured:
        sentences = [f"version {night.previous} was not measured, because {night.not_measured}."]
    else:
        sentences = [
            f"version {night.previous} had {NDCG.label} {night.ndcg_at_10:.4f} against {night.baseline}'s "
            f"{night.baseline_ndcg_at_10:.4f}, for {night.ranked_users:,} users "
            f"from {night.first_row} to {night.last_row}."
        ]
    if night.changed is not None:
        sentences.append(f"The new version changes {night.changed:.0%} of the top 10.")
    if night.untimed_features and not night.not_measured:
        sentences.append(
            f"These figures may flatter: with no times, tonight's values stood in for {night.untimed_features}."
        )
    return " ".join(sentences)


def nights_verdict(nights: list[Night]) -> str:
    if not nights:
        return "There is no morning report yet. Each training that finds a served version in the folder adds one."
    last = nights[-1]
    sentences = [f"At the last training, {in_words(last)}"]
    if last.held_back:
        sentences.append("The quality gate held the new version back.")
    leads = [lead for lead in map(_lead, nights) if lead is not None]
    if len(leads) > 1:
        wins = sum(lead > 0 for lead in leads)
        mean = sum(leads) / len(leads)
        sentences.append(
            f"The served lists had a higher {NDCG.label} than {' or '.join(_baselines(nights))} on {wins} of "
            f"{len(leads)} measured nights, with a mean lead of {mean:+.4f}."
        )
    return " ".join(sentences)


def nights_sections(nights: list[Night]) -> list[Section]:
    """Returns the table of the nights, newest first, and then why any were not measured."""
    if not nights:
        return []
    baseline = " or ".join(_baselines(nights)) or "baseline"
    header = ["trained", "new version", "new rows", "users", NDCG.label, baseline, "lead", "changed"]
    sections = [Section("Nights", _MEANING, header, [_row(night) for night in reversed(nights)])]
    reasons = Counter(night.not_measured for night in nights if night.not_measured)
    if reasons:
        latest = {night.not_measured: _trained(night) for night in nights}
        rows = [[reason, count, latest[reason]] for reason, count in reasons.most_common()]
        sections.append(Section("Nights when the version was not measured", "", ["why", "nights", "latest"], rows))
    return sections


def nights_plots(nights: list[Night]) -> Section:
    days = [night.trained[:10] for night in nights]
    quality = {"served lists": [night.ndcg_at_10 for night in nights]}
    for baseline in _baselines(nights):
        quality[baseline] = [night.baseline_ndcg_at_10 if night.baseline == baseline else None for night in nights]
    changes = {
        "accepted": [None if night.held_back else night.changed for night in nights],
        "held back": [night.changed if night.held_back else None for night in nights],
    }
    pictures = [
        plots.by_night("How the served lists did", NDCG.label, days, quality),
        plots.by_night("How much each new version changed them", "share of the top 10", days, changes),
    ]
    return Section("Night by night", "A gap is a night with no figure.", plots=pictures)


def _row(night: Night) -> list[str | float | None]:
    lead = _lead(night)
    return [
        _trained(night),
        "held back" if night.held_back else "accepted",
        _days(night),
        f"{night.ranked_users:,}" if night.ranked_users else None,
        night.ndcg_at_10,
        night.baseline_ndcg_at_10,
        None if lead is None else f"{lead:+.4f} [{night.lead_low:+.4f}, {night.lead_high:+.4f}]",
        None if night.changed is None else f"{night.changed:.0%}",
    ]


def _baselines(nights: list[Night]) -> list[str]:
    return sorted({night.baseline for night in nights if night.baseline})


def _lead(night: Night) -> float | None:
    if night.ndcg_at_10 is None or night.baseline_ndcg_at_10 is None:
        return None
    return night.ndcg_at_10 - night.baseline_ndcg_at_10


def _trained(night: Night) -> str:
    return night.trained[:16].replace("T", " ")


def _days(night: Night) -> str | None:
    if not night.first_row or not night.last_row:
        return None
    first = night.first_row[:10]
    last = night.last_row[:10]
    return first if first == last else f"{first} to {last[5:]}"
