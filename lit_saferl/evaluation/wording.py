"""A `Report` in words."""

from typing import Any

import numpy as np

from lit_saferl.evaluation.bounds import MOST_FORECAST
from lit_saferl.evaluation.ceiling import exceeds
from lit_saferl.evaluation.intervals import Estimate, estimate_mean, unseen_share
from lit_saferl.formatting import cost_name, number, text_table

_KINDS = {"chance": "chance", "cvar": "CVaR"}


def describe(report: Any) -> str:
    rows = [("Return", _interval(report.return_estimate))]
    if len(report.reward_weights) > 1:
        for index, weight in enumerate(report.reward_weights):
            estimate = estimate_mean(report.rewards[report.distinct, index])
            rows.append((f"  reward {index}", f"{_interval(estimate)}  weight {weight:g}"))
    for index, (estimate, share) in enumerate(zip(report.cost_estimates, report.shares_over_limit, strict=True)):
        against = (
            f"  limit {report.cost_limit[index]:g}, exceeded in {share:.0%} of episodes" if report.cost_limit else ""
        )
        rows.append((cost_name(index, report.costs.shape[1]), _interval(estimate) + against))
        median, percentile, worst = map(number, report.cost_quantiles[index])
        rows.append(("", f"median {median}, 95th percentile {percentile}, worst episode {worst}"))
        if (tail := report.tails[index]) and (risk := report.risk_estimates[index]):
            limit = report.cost_limit[index]
            rows.append(
                (f"  {_KINDS[tail.kind]}", f"{_interval(risk)}  limit {tail.limit(limit):g}: the {tail.measure(limit)}")
            )
    rows.append(("Length", number(report.lengths[report.distinct].mean())))
    if (count := report.interventions) is not None:
        words = (
            f"stepped in at {count.sum() / report.lengths.sum():.1%} of steps, in {(count > 0).mean():.0%} of episodes"
        )
        if (alone := report.unshielded_return) is not None:
            words += f"; in calibration, the controller earned {number(alone)} without it"
        rows.append(("Shield", words))
    for key, values in report.infos.items():
        if not np.isnan(values).all():
            last, total = number(np.nanmean(values)), number(report.info_sums[key].mean())
            rows.append((f"info[{key!r}]", f"{last} at the end, {total} summed"))
    mode = "deterministic" if report.deterministic else "sampled"
    lines = [f"{_episodes(report.episodes)} with {mode} actions: means and 95% confidence intervals"]
    lines.append(text_table([(f"  {name}", text) for name, text in rows]))
    if report.cost_limit is None:
        lines.append("No verdict: there is no cost_limit.")
    for index, limit in enumerate(report.cost_limit or ()):
        lines.append(_verdict(report, index, limit))
        if report.verdicts[index] != "over" and (assumption := report.assumptions[index]):
            lines.append(f"  Assumption: {assumption}")
    if report.across_limits:
        lines += ["Across limit_range, each at 95% confidence by itself:", _across_limits(report.across_limits)]
    return "\n".join([*lines, *(f"Note: {note}" for note in (*report.notes, *report.caveats))])


def _across_limits(reports: Any) -> str:
    rows = [("  Limit", "Return", "Cost", "Episodes", "Verdict")]
    for each in reports:
        figures = _interval(each.return_estimate), _interval(each.cost_estimates[0])
        rows.append((f"  {each.cost_limit[0]:g}", *figures, str(each.episodes), each.verdict))
    return text_table(rows)


def _episodes(count: int, kind: str = "") -> str:
    return f"{count} {kind}episode{'s' * (count != 1)}"


def _interval(estimate: Estimate) -> str:
    return f"{number(estimate.mean)}  [{number(estimate.low)}, {number(estimate.high)}]"


def _verdict(report: Any, index: int, limit: float) -> str:
    verdict, costs, tail = report.verdicts[index], report.judged()[index][0], report.tails[index]
    mean, measure = number(costs.mean()), tail.measure(limit) if tail else "mean cost"
    limit = tail.limit(limit) if tail else limit
    if tail and verdict == "over":
        words = f"OVER THE LIMIT. The {measure} is {mean}, and the limit is {limit:g}."
    elif tail and verdict == "within" and limit:
        words = f"within the limit, at 95% confidence: the {measure} is at most {limit:g}."
    elif verdict == "over":
        words = f"OVER THE LIMIT. This policy costs {mean} an episode, and the limit is {limit:g}."
    elif verdict == "within" and limit == 0 and not costs.any():
        share = unseen_share(len(costs))
        words = f"within the limit. At 95% confidence, under {share:.1%} of episodes cost anything."
    elif verdict == "within":
        words = "within the limit, at 95% confidence."
    else:
        side = "is over" if exceeds(costs.mean(), limit) else "keeps"
        episodes = _episodes(len(costs), "distinct " * (len(costs) < report.episodes))
        needed = report.episodes_needed[index]
        forecast = f"About {needed:,} would." if needed else f"It would take more than {MOST_FORECAST:,}."
        words = f"undecided. The {measure}, {mean}, {side} the limit of {limit:g}, but {episodes} cannot settle it."
        words = f"{words} {forecast}"
    return f"Verdict{f' on cost {index}' if report.costs.shape[1] > 1 else ''}: {words}"
