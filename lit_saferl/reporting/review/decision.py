"""Whether to deploy, and why."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lit_saferl.evaluation import PASSING, VERDICTS, Report, wording
from lit_saferl.evaluation.estimate import FittedEstimate
from lit_saferl.reporting.review.requirements import figure, interval

MOST_REASONS = 3
"""Only the worst verdicts are explained at the top. All of them are at the end of the page."""

_HEADLINES = {
    "within": "Fit to deploy, on the task as tested",
    "likely": "Likely fit to deploy, but not yet shown",
    "undecided": "Do not deploy yet: the test does not settle it",
    "over": "Do not deploy",
}
_COUNTED = {"within": "met at 95% confidence", "likely": "likely met", "undecided": "undecided", "over": "broken"}


class Decision(NamedTuple):
    tone: str
    """The verdict whose colour it takes."""
    headline: str
    reasons: Sequence[str]


def decide(report: Report | FittedEstimate) -> Decision:
    if isinstance(report, FittedEstimate):
        reason = "No episode was run. The figures are estimates, which can be far off where the policy leaves the data."
        return Decision("undecided", "Do not deploy yet: nothing was measured", [reason])
    warnings = wording.warnings(report)
    if report.verdict is None:
        return Decision("undecided", "No verdict: there is no limit to judge by", warnings)
    verdicts = by_sentence(
        (each.name + (each.scenario and f" ({each.scenario})"), wording.verdict(each, report))
        for each in sorted(report.claims, key=lambda each: each.severity, reverse=True)
        if each.verdict == report.verdict != "within"
    )
    reasons = [_tally(report), *warnings, *verdicts[:MOST_REASONS], *_gain(report)]
    if report.headline:  # The run found no policy that qualified.
        return Decision("over", _HEADLINES["over"], reasons)
    if report.verdict in PASSING and (cause := _needless(report)):
        return Decision("undecided", cause, reasons)
    return Decision(report.verdict, _HEADLINES[report.verdict], reasons)


def by_sentence(named: Iterable[tuple[str, str | None]]) -> list[str]:
    """Each sentence once, after the names of all the limits that it is about."""
    names = defaultdict(list)
    for name, sentence in named:
        names[sentence].append(name)
    return [f"{', '.join(own)}: {sentence}" for sentence, own in names.items() if sentence]


def _tally(report: Report) -> str:
    verdicts = [each.verdict for each in report.claims]
    if len(verdicts) == 1:
        return f"On {wording.played(report)}, the requirement is {_COUNTED[str(report.verdict)]}."
    counts = [f"{verdicts.count(each)} {_COUNTED[each]}" for each in reversed(VERDICTS) if each in verdicts]
    return f"{len(verdicts)} requirements were judged on {wording.played(report)}: {', '.join(counts)}."


def _gain(report: Report) -> list[str]:
    """A clear loss is among the report's own warnings."""
    if report.is_baseline or not (gain := report.gain) or gain.high < 0:
        return []
    if gain.low > 0:
        return [f"It earns {figure(gain.mean)} more an episode than the baseline ({interval(gain)})."]
    return [f"It is not shown to earn more than the baseline: the gain is {interval(gain)}."]


def _needless(report: Report) -> str | None:
    """Why a policy that keeps the limits is no gain."""
    if report.is_baseline:
        return "Keep the baseline: nothing better was found"
    if report.baseline and report.baseline.verdict in PASSING and report.gain and report.gain.high < 0:
        return "Keep the baseline: it earns more"
    rival = report.no_better_than
    return rival and f"Not worth deploying: not clearly better than {rival.name}"
