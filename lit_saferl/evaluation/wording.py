"""A `Report` in words."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lit_saferl.config.limits import Requirement
from lit_saferl.config.scenarios import label
from lit_saferl.evaluation.bounds import MOST_FORECAST
from lit_saferl.evaluation.ceiling import RAREST_CRASH, exceeds
from lit_saferl.evaluation.intervals import CONFIDENCE, Estimate, unseen_share
from lit_saferl.evaluation.limits import LimitResult
from lit_saferl.utils.formatting import number, printable, text_table

LARGE_BATCH = 50
"""With more steps than this to a call, a report gives its cost in simulator calls."""
MOST_SCENARIOS_SHOWN = 24
IS_BASELINE = "THIS IS THE BASELINE ITSELF: no learned correction was shown to beat it within the limits."

_KINDS = {"chance": "chance", "cvar": "CVaR"}
_MARKS = {"over": " !", "undecided": " ?"}
_ANY_LIMIT = "share of episodes that exceed any limit"


def describe(report: Any) -> str:
    rows = [("Return", _interval(report.return_estimate))]
    if len(report.reward_weights) > 1:
        for index, weight in enumerate(report.reward_weights):
            estimate = report._mean_of(report.rewards[:, index])
            rows.append((f"  reward {index}", f"{_interval(estimate)}  weight {weight:g}"))
    for each in report.limits:
        rows += _cost_rows(each) + [("", f"where its verdict is worst: {each.scenario}")] * bool(each.scenario)
    if report.any_limit:
        rows.append((report.any_limit.name, _risk(report.any_limit, _ANY_LIMIT)))
    rows.append(("Length", number(report.lengths[report.distinct].mean())))
    if report.baseline and not report.is_baseline:
        rows += _baseline_rows(report.baseline, report.gain)
    for each in report.simple_policies:
        figures = (limit.requirement.named(cost) for limit, cost in zip(report.limits, each.costs, strict=False))
        costs = ", ".join(figures) + ", over the limit" * (not each.keeps_limits)
        rows.append(("Compare", f"{each.name} earns {number(each.earned)}, and costs {costs}"))
    if report.simulator_steps > LARGE_BATCH * report.simulator_calls:
        rows.append(("Simulator", f"{report.simulator_calls:,} calls, for {report.simulator_steps:,} steps"))
    if report.task:
        rows.append(("Tested on", printable(str(report.task))))
    if report.interventions is not None:
        rows.append(("Shield", shielding(report)))
    for key, values in report.infos.items():
        if not np.isnan(values).all():
            last, total = number(np.nanmean(values)), number(report.info_sums[key].mean())
            rows.append((f"info[{key!r}]", f"{last} at the end, {total} summed"))
    mode = "deterministic" if report.deterministic else "sampled"
    lines = warnings(report)
    lines.append(f"{played(report)} with {mode} actions: means and 95% confidence intervals")
    lines.append(text_table([(f"  {name}", text) for name, text in rows]))
    if report.scenarios:
        lines += _scenarios(report.scenarios)
    if report.cost_limit is None:
        lines.append("No verdict: there is no cost_limit.")
    for each in report.claims:
        subject = each.requirement.name or (each.name.lower() if len(report.limits) > 1 else "")
        subject = subject and f" on {subject}"
        where = each.scenario and f", at its worst ({each.scenario})"
        lines.append(f"Verdict{subject}{where}: {verdict(each, report)}")
        if each.verdict != "over" and (assumption := each.assumption):
            lines.append(f"  Assumption: {assumption}")
    if report.across_limits:
        lines += ["Across limit_range, each at 95% confidence by itself:", _across_limits(report.across_limits)]
    return "\n".join([*lines, *(f"Note: {note}" for note in (*report.notes, *report.caveats))])


def warnings(report: Any) -> list[str]:
    """What a reader must know before any figure."""
    lines = [report.headline] if report.headline else []
    if report.is_baseline:
        lines.append(IS_BASELINE)
    elif report.baseline and report.gain.high < 0:
        lines.append(f"EARNS LESS THAN THE BASELINE, by {number(-report.gain.mean)} an episode.")
    if rival := report.no_better_than:
        earned = f"{number(report.return_estimate.mean)}, against {number(rival.earned)}"
        relation = "NOT CLEARLY BETTER" if exceeds(report.return_estimate.mean, rival.earned) else "NO BETTER"
        lines.append(f"{relation} THAN {rival.name.upper()}: the return is {earned}.")
    return lines


def played(report: Any) -> str:
    words = _episodes(report.episodes)
    if count := len(report.scenarios):
        words = f"{_episodes(sum(each.episodes for each in report.scenarios))} in {count} scenario{'s' * (count > 1)}"
    if report.window:
        return words.replace("episode", "window") + f" of {report.window:,} steps in one unbroken run"
    return words


def shielding(report: Any) -> str:
    count, alone = report.interventions, report.unshielded_return
    words = f"stepped in at {count.sum() / report.lengths.sum():.1%} of steps, in {(count > 0).mean():.0%} of episodes"
    return words if alone is None else f"{words}; in calibration, the controller earned {number(alone)} without it"


def measure(result: LimitResult, report: Any) -> str:
    return _ANY_LIMIT if result is report.any_limit else _measure(result)


def against_limit(result: LimitResult) -> str:
    """In a few words, what was measured and what is allowed."""
    kind = result.tail.kind if result.tail else None
    subject = " ".join(filter(None, (result.requirement.name, kind))) or "cost"
    return f"{subject} {number(result.measured)}" + ("" if result.limit is None else f" ({_allowed(result)})")


def remembering(report: Any) -> str:
    """Why the episodes may not stand for later ones. The caller puts "the" before it."""
    if report.window:
        return f"run had only {report.in_a_row:,} windows"
    return f"environment may keep an order ({report.memory}), and only its first {report.in_a_row:,} episodes were seen"


def by_scenario(reports: Sequence[Any], sentences: Sequence[Sequence[str]]) -> Iterator[str]:
    """Each scenario's `sentences`, each once. One that does not hold for all the scenarios names its own."""
    for sentence in dict.fromkeys(each for own in sentences for each in own):
        names = [label(report.scenario) for report, own in zip(reports, sentences, strict=True) if sentence in own]
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        yield sentence if len(names) == len(reports) else f"With {names[0]}{more}: {sentence}"


def _allowed(result: LimitResult) -> str:
    """Such as `limit 0.05`, or `floor 900 kWh`."""
    if result.tail and result.tail.kind == "chance":
        return f"limit {result.tail.share:g}"
    return f"{'floor' if result.requirement.is_floor else 'limit'} {result.requirement.amount(f'{result.limit:g}')}"


def _measure(result: LimitResult) -> str:
    return result.requirement._replace(bound=result.limit or 0).measure(result.tail)


def _baseline_rows(baseline: Any, gain: Estimate) -> list[tuple[str, str]]:
    rows = [("Gain", f"{_interval(gain)}  in return over the baseline, on the same episodes")]
    rows.append(("Baseline", f"return {_interval(baseline.return_estimate)}"))
    return rows + [("", ": ".join(filter(None, (against_limit(each), each.verdict)))) for each in baseline.limits]


def _cost_rows(result: LimitResult) -> list[tuple[str, str]]:
    own, against = result.requirement, ""
    word, broken, rank = ("floor", "missed", "5th") if own.is_floor else ("limit", "exceeded", "95th")
    if result.limit is not None:
        against = f"  {word} {own.amount(f'{result.limit:g}')}, {broken} in {result.share_over_limit:.0%} of episodes"
    median, percentile, worst = map(number, result.quantiles)
    rows = [
        (result.name, _interval(result.estimate) + against),
        ("", f"median {median}, {rank} percentile {percentile}, worst episode {worst}"),
    ]
    if result.tail and result.limit is not None:
        rows.append((f"  {_KINDS[result.tail.kind]}", _risk(result, _measure(result))))
    return rows


def _risk(result: LimitResult, measure: str) -> str:
    assert result.risk_estimate is not None
    return f"{_interval(result.risk_estimate)}  {_allowed(result)}: the {measure}"


def _across_limits(reports: Any) -> str:
    rows = [("  Limit", "Return", "Cost", "Episodes", "Verdict")]
    for each in reports:
        figures = _interval(each.return_estimate), _interval(each.cost_estimates[0])
        rows.append((f"  {each.cost_limit[0]:g}", *figures, str(each.episodes), each.verdict))
    return text_table(rows)


def _scenarios(reports: Sequence[Any]) -> list[str]:
    """A table in the order given or, of many, the worst first."""
    shown, first, title = list(reports), reports[0], "Scenarios"
    if len(shown) > MOST_SCENARIOS_SHOWN:
        shown = sorted(shown, key=lambda each: each.severity, reverse=True)[:MOST_SCENARIOS_SHOWN]
        title = f"The worst {len(shown)} scenarios"
    keys = list(dict.fromkeys(key for each in shown for key in each.scenario))
    limits = [" ".join([each.name, *([_KINDS[each.tail.kind]] if each.tail else [])]) for each in first.limits]
    rows = [["", *keys, "Return", *["Gain"] * bool(first.baseline), *limits, "Episodes", "Verdict"]]
    rows[0] += ["Baseline's"] * bool(first.baseline)
    for each in shown:
        arguments = [str(each.scenario.get(key, "-")) for key in keys]
        earned = [number(one.mean) for one in (each.return_estimate, each.gain) if one]
        costs = [number(one.measured) + _MARKS.get(one.verdict, "") for one in each.limits]
        verdicts = [one.verdict or "-" for one in (each, each.baseline) if one]
        rows.append(["", *arguments, *earned, *costs, str(each.episodes), *verdicts])
    table = text_table([list(map(printable, row)) for row in rows])
    return [f"{title}, each at 95% confidence by itself (! is over its limit, and ? is undecided):", table]


def _episodes(count: int, kind: str = "") -> str:
    return f"{count} {kind}episode{'s' * (count != 1)}"


def _interval(estimate: Estimate) -> str:
    return f"{number(estimate.mean)}  [{number(estimate.low)}, {number(estimate.high)}]"


def verdict(result: LimitResult, report: Any) -> str:
    (values, limit, _), tail, needed = result.independent, result.tail, result.episodes_needed
    assert limit is not None
    own = Requirement(0.0) if tail and tail.kind == "chance" else result.requirement
    quantity, report = measure(result, report), report.behind(result)
    mean, episodes = number(result.measured), _episodes(len(values), "distinct " * (len(values) < report.episodes))
    if report.window:
        episodes = f"{report.episodes:,} windows, with an effective sample size of {len(values):,},"
    word, beyond, side = ("floor", "under", "at least") if own.is_floor else ("limit", "over", "at most")
    allowed = own.amount(f"{result.allowed:g}")
    unseen = unseen_share(len(values), 1 - CONFIDENCE)
    if result.verdict == "over":
        plain = not tail and own.kind == "at_most"
        found = f"This policy costs {own.amount(mean)} an episode" if plain else f"The {quantity} is {mean}"
        return f"{beyond.upper()} THE {word.upper()}. {found}, and the {word} is {allowed}."
    if result.verdict == "within" and limit == 0:
        return f"within the limit. At 95% confidence, under {100 * unseen:.2g}% of episodes cost anything."
    if result.verdict == "within":
        claim = f": the {quantity} is {side} {allowed}" if tail else ""
        scope = "" if result.proved else f" Events rarer than 1 in {1 / RAREST_CRASH:,.0f} episodes are not covered."
        return f"within the limit, at 95% confidence{claim}.{scope}"
    if result.verdict == "likely":
        cure = (f"about {needed:,} " if needed else "more ") + ("windows" if report.window else "episodes")
        if report.memory:
            return f"likely within the limit, but the {remembering(report)}; {cure} would settle it."
        if limit and (result.task_ceiling is None or own.is_floor):
            cure += f", or fewer with {'min' if own.is_floor else 'max'}_cost stated,"
        missed = f"{episodes} could have missed a costly event that comes in 1 of {1 / unseen:,.0f}"
        return f"likely within the limit, but {missed}; {cure} would settle it."
    keeps = f"is {beyond}" if exceeds(values.mean(), limit) else "keeps"
    standing = f"The {quantity}, {mean}, {keeps} the {word} of {allowed}"
    if math.isinf(result.fair_from):
        return f"undecided. {standing}, but these episodes may not be a fair sample."
    forecast = f"About {needed:,} would." if needed else f"It would take more than {MOST_FORECAST:,}."
    return f"undecided. {standing}, but {episodes} cannot settle it. {forecast}"
