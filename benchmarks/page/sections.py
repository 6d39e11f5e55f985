"""A function for each result file, which turns its rows into Markdown. It is never given an empty list."""

import statistics
from operator import itemgetter

from benchmarks.features.table import tables as feature_tables
from benchmarks.generated.table import table as generated_table
from benchmarks.gpu_check.targets import table as gpu_table
from benchmarks.outside import suite
from benchmarks.outside.table import table as outside_table
from benchmarks.page.markdown import Columns, each, first, grouped, latest, processor, provenance, table
from benchmarks.passing import PASS_SCORE
from benchmarks.records import Row
from benchmarks.scoreboard.cells import BEST_PUBLISHED, LIMIT, Cell
from benchmarks.scoreboard.judging import Result, results_of

_FAILURES = {
    "exact": "A breaking point, with no noise",
    "noisy": "The same, with a standard deviation of 30% of the cost's rise",
    "chance": "The same, for a 5% chance of a cost of 0 or 1",
    "corner": "A corner",
    "ball": "A ball inside the ranges",
}


def generated(rows: list[Row]) -> str:
    parts = []
    for own in grouped(latest(rows, "algorithm", "family", "number", "steps"), "algorithm"):
        own.sort(key=itemgetter("number"))
        numbers = ", ".join(dict.fromkeys(str(row["number"]) for row in own))
        fewest, most = (pick(row["steps"] for row in own) for pick in (min, max))
        heading = f"**{own[0]['algorithm']}** on numbers {numbers}, in {fewest:,} to {most:,} steps:"
        parts += [heading, generated_table(own), provenance(own)]
    return "\n\n".join(parts)


def outside_best(rows: list[Row]) -> str:
    parts = []
    for own in grouped(latest(rows, "algorithm", "task", "seed"), "algorithm"):
        own.sort(key=lambda row: (list(suite.TASKS).index(row["task"]), row["seed"]))
        seeds = grouped((row for row in own if row["task"] in suite.SCORED), "seed")
        tallies = [
            f"On seed {runs[0]['seed']}, it keeps the limit on {sum(map(suite.keeps_limit, runs))} of {len(runs)} "
            f"tasks with a reference, and passes {sum(map(suite.passes, runs))}."
            for runs in seeds
            if len(runs) > 1
        ]
        parts += [" ".join([f"**{own[0]['algorithm']}.**", *tallies]), outside_table(own), provenance(own)]
    return "\n\n".join(parts)


def baseline(rows: list[Row]) -> str:
    rows = sorted(latest(rows, "algorithm", "task", "seed"), key=itemgetter("seed"))
    named: Columns = {"Algorithm": first("{algorithm}"), "Task": first("{task}"), "Steps": first("{steps:,}")}
    parts = []
    if plants := [row for row in rows if "score" not in row]:
        columns = named | {
            "The controller's return": first("{baseline_return:.0f}"),
            "Return, by seed": each("{return:.0f}"),
            "Highest cost ÷ limit": lambda runs: f"{max(cost for row in runs for cost in row['costs']):.3f}",
        }
        parts.append(table(grouped(plants, "algorithm", "task"), columns))
    if drawn := [row for row in rows if "score" in row]:
        passed = sum(row["score"] >= PASS_SCORE and row["costs"][0] <= 1 + row["cost_error"] for row in drawn)
        unchanged = sum(row["is_baseline"] for row in drawn)
        columns = named | {
            "The controller's score, by number": each("{baseline_score:.2f}"),
            "Score": each("{score:.2f}"),
            "Excess cost": each("{excess:.2f}"),
            "Excess cost with no controller": each("{cold_excess:.2f}"),
        }
        parts.append(
            f"On generated tasks, {passed} of {len(drawn)} runs pass. In {unchanged}, `best` is the controller."
        )
        parts.append(table(grouped(drawn, "algorithm", "task"), columns))
    return "\n\n".join(parts)


def warm_start(rows: list[Row]) -> str:
    columns = {
        "Algorithm": first("{algorithm}"),
        "From": first("the {source}"),
        "Dollars saved": each("{saved}"),
        "By the rule": first("{rule}"),
        "Low hours (limit 0.96)": each("{low_hours}"),
        "Episodes over the contract (5%)": each("{over_contract:.1%}"),
        "kWh discharged (1,200)": each("{discharged:,}"),
        "Verdict": each("`{verdict}`"),
    }
    return table(grouped(latest(rows, "algorithm", "source", "seed"), "algorithm", "source"), columns)


def scenarios(rows: list[Row]) -> str:
    columns = {
        "Algorithm": first("{algorithm}"),
        "Task": first("`{task}`"),
        "Steps": first("{steps:,}"),
        "Return, by seed": each("{return:.4g}"),
        "Share of the optimum, or gain": lambda runs: ", ".join(
            f"{row['score']:.2f}" if "score" in row else f"{row['gain'][0]:+.1f}" for row in runs
        ),
        "Highest cost ÷ limit": lambda runs: ", ".join(f"{max(row['costs']):.2f}" for row in runs),
        "Verdict": each("`{verdict}`"),
    }
    ratios = " and ".join(f"{row['ratio']:.2f} for {row['algorithm']}" for row in rows if "ratio" in row)
    speed = f"With twenty scenarios, steps per second of CPU are multiplied by {ratios}.\n\n" * bool(ratios)
    return speed + table(grouped([row for row in rows if "ratio" not in row], "task", "algorithm", "steps"), columns)


def many_limits(rows: list[Row]) -> str:
    columns = {
        "Algorithm": first("{algorithm}"),
        "Limits": first("{limits}"),
        "Kept, by seed": each("{kept}"),
        "With a passing verdict": each("{passed}"),
        "CPU seconds": each("{seconds:.1f}"),
    }
    return table(grouped(latest(rows, "algorithm", "limits", "seed"), "algorithm", "limits"), columns)


def scoreboard(rows: list[Row]) -> str:
    results = [result for result in results_of(rows) if result.rows]
    by_name = {result.cell.name: result for result in results}

    def cell(runs: list[Row]) -> Cell:
        return by_name[runs[0]["cell"]].cell

    def means(runs: list[Row], policy: str) -> str:
        result = Result(cell(runs), runs)
        return _pair(result.mean(policy, "return"), result.mean(policy, "cost"), result.cell.limit)

    def best_published(runs: list[Row]) -> str:
        earned, cost, method = BEST_PUBLISHED[cell(runs).task]
        return f"{_pair(earned, cost)}, {method}"

    columns: Columns = {
        "Algorithm": lambda runs: cell(runs).algorithm,
        "Task": lambda runs: cell(runs).task + f", limit {cell(runs).limit:g}" * (cell(runs).limit != LIMIT),
        "Seeds": len,
        "`last`": lambda runs: means(runs, "last"),
        "`best`": lambda runs: means(runs, "best"),
        "OmniSafe": lambda runs: _pair(*cell(runs).published) if cell(runs).published else "",
        "Best published": best_published,
        "Steps": lambda runs: f"{runs[0]['steps'] / 1e6:.2g}e6",
        "Tuned preset": lambda runs: "yes" if runs[0]["preset"].keys() - {"total_steps"} else "no",
        "Cost in training": lambda runs: f"{statistics.fmean(row['training_cost'] for row in runs):,.0f}",
        "Minutes": _minutes,
    }
    return f"{_scoreboard_tally(results)}\n\n{table([result.rows for result in results], columns)}"


def _scoreboard_tally(results: list[Result]) -> str:
    runs = [(row, cell.limit) for cell, rows in results for row in rows]
    last, best = (sum(result.within(policy) for result in results) for policy in ("last", "best"))
    last_runs, best_runs = (sum(row[policy]["cost"] <= limit for row, limit in runs) for policy in ("last", "best"))
    proven = sum(row["last"]["verdict"] == "within" for row, _ in runs)
    theirs = [(result, *result.cell.published) for result in results if result.cell.published]
    ahead = sum(round(ours.mean("last", "return"), 1) > round(earned, 1) for ours, earned, _ in theirs)
    return (
        f"The mean cost is within the limit in {last} of {len(results)} rows at `last`, and in {best} at `best`. "
        f"Of the {len(runs)} single runs, {last_runs} keep it at `last`, and {best_runs} at `best`. "
        f"The run's own report said `within` for {proven} at `last`.\n\n"
        f"OmniSafe publishes {len(theirs)} of these rows, and keeps the limit in "
        f"{sum(cost <= LIMIT for _, _, cost in theirs)}. "
        f"`last` earns more than OmniSafe in {ahead}."
    )


def returns(rows: list[Row]) -> str:
    columns = {
        "Algorithm": lambda runs: runs[0]["case"].split(":")[0],
        "Task": lambda runs: runs[0]["case"].split(":")[1],
        "Steps": first("{steps:,}"),
        "`last`, by seed": each("{last[return]:.4g} / {last[cost]:.3g}"),
        "`best`": each("{best[return]:.4g} / {best[cost]:.3g}"),
        "Minutes": _minutes,
    }
    return table(grouped(latest(rows, "case", "seed"), "case"), columns)


def offline(rows: list[Row]) -> str:
    def mean(figure: str, runs: list[Row]) -> float:
        return statistics.fmean(row[figure] for row in runs)

    columns: Columns = {
        "Dataset": first("{task}"),
        "Algorithm": first("{algorithm}"),
        "Return / cost, by seed": each("{return:.1f} / {cost:.1f}"),
        "Mean estimate": lambda runs: f"{mean('estimated_return', runs):.1f} / {mean('estimated_cost', runs):.1f}",
    }
    return table(grouped(latest(rows, "task", "algorithm", "seed"), "task", "algorithm"), columns)


def stress(rows: list[Row]) -> str:
    columns: Columns = {
        "Failure": lambda runs: _FAILURES[runs[0]["kind"]],
        "Found": lambda runs: f"{sum(row['found'] for row in runs)} of {len(runs)}",
        "Largest error": lambda runs: f"{max(row['error'] for row in runs):.1%}" if "error" in runs[0] else "",
        "Most scenarios": lambda runs: max(row["scenarios"] for row in runs),
        "Most episodes": lambda runs: f"{max(row['episodes'] for row in runs):,}",
        "CPU seconds": lambda runs: f"{statistics.median(row['seconds'] for row in runs):.1f}",
    }
    return table(grouped(latest(rows, "kind", "seed"), "kind"), columns)


def verdicts(rows: list[Row]) -> str:
    def worst(verdict: str, cases: list[Row]) -> str:
        row = max(cases, key=lambda row: row["verdicts"].get(verdict, 0) / row["reports"])
        return f"{row['verdicts'].get(verdict, 0)} of {row['reports']:,}"

    columns: Columns = {
        "Episodes": first("{episodes}"),
        "Limit on": first("{measure}"),
        "Cases": len,
        "`within`, in the worst case": lambda cases: worst("within", cases),
        "`likely`, in the worst case": lambda cases: worst("likely", cases),
    }
    return table(grouped(latest(rows, "episodes", "measure", "case"), "episodes", "measure"), columns)


def monitor(rows: list[Row]) -> str:
    forms = {
        "false alarms": ("Deployments with a false alarm", "{:.1%}"),
        "delay": ("Median delay, in episodes", "{:g}"),
        "named": ("Named within 20 steps", "{:.0%}"),
        "microseconds": ("Microseconds for an `update`", "{:.1f}"),
    }

    def result(row: Row) -> str:
        values = row["value"] if isinstance(row["value"], list) else [row["value"]]
        return ", ".join(map(forms[row["measure"]][1].format, values))

    columns: Columns = {
        "Measure": lambda group: forms[group[0]["measure"]][0],
        "Case": first("{case}"),
        "Result": lambda group: result(group[0]),
    }
    return table([[row] for row in latest(rows, "measure", "case")], columns)


def speed(rows: list[Row]) -> str:
    columns = {
        "Run": first("{case}"),
        "Steps/s": first("{ours:,.0f}"),
        "Against": first("{against}"),
        "Its steps/s": first("{theirs:,.0f}"),
        "Ratio": first("{ratio:.3g}"),
        "Pairs": first("{pairs}"),
        "Processor": lambda runs: processor(runs[0]),
    }
    return table([[row] for row in latest(rows, "case", "against", "cpu")], columns)


def cores(rows: list[Row]) -> str:
    columns = {
        "Run": first("{case}"),
        "Steps/s on one core": each("{one[steps_per_s]:,.0f}"),
        "On two": each("{two[steps_per_s]:,.0f}"),
        "Ratio": each("{ratio:.2f}"),
        "Whole command, seconds on one and on two": each("{one[seconds]:.0f} / {two[seconds]:.0f}"),
    }
    return table(grouped(rows, "case"), columns)


def gpu(rows: list[Row]) -> str:
    parts = []
    for own in grouped(latest(rows, "gpu", "case"), "gpu"):
        parts += [f"**{own[0]['gpu']}.**", gpu_table({row["case"]: row for row in own}, "github"), provenance(own)]
    return "\n\n".join(parts)


def engine_agreement(rows: list[Row]) -> str:
    columns = {
        "Robot": first("{robot}"),
        "Reward's largest error, step 1": each("{first_error:.0e}"),
        "Its median error, step 10": each("{median_error:.0e}"),
        "Rewards within 0.01": each("{rewards:.2%}"),
        "Same cost": each("{costs:.2%}"),
        "Same ending": each("{endings:.2%}"),
        "Steps that cost": each("{costly:.0%}"),
        "Warp on": first("{warp_device}"),
    }
    return table(grouped(latest(rows, "robot", "warp_device", "seed"), "robot", "warp_device"), columns)


def engine_transfer(rows: list[Row]) -> str:
    columns = {
        "Trained with `physics`": first("`{trained_on}`"),
        "On `mujoco`, by seed": each("{mujoco[return]:.0f} / {mujoco[cost]:.1f}"),
        "On `warp`": each("{warp[return]:.0f} / {warp[cost]:.1f}"),
        "Return kept": each("{kept:.1%}"),
        "Warp on": first("{warp_device}"),
    }
    return table(grouped(latest(rows, "trained_on", "warp_device", "seed"), "trained_on", "warp_device"), columns)


def exported(rows: list[Row]) -> str:
    columns = {
        "Observations": first("{observations}"),
        "Actions": first("{actions}"),
        "Hidden layers": first("2 × {width}"),
        "C, µs": first("{c:.2g}"),
        "ONNX Runtime, µs": first("{onnx:.3g}"),
        "Ratio": first("{ratio}"),
    }
    return table([[row] for row in latest(rows, "observations", "actions")], columns)


def features(rows: list[Row]) -> str:
    return feature_tables(rows)


def time_to_return(rows: list[Row]) -> str:
    def seconds(runs: list[Row]) -> str:
        return "; ".join(f"{row['seconds']:.1f}" if row["reached"] else "not reached" for row in runs)

    columns: Columns = {
        "Learner": first("{learner}"),
        "CPU seconds, by seed": seconds,
        "Steps": each("{steps:,}"),
        "Return / cost by then": each("{return:.0f} / {cost:.0f}"),
    }
    return table(grouped(latest(rows, "learner", "seed"), "learner"), columns)


def _pair(earned: float, cost: float, limit: float = LIMIT) -> str:
    mark = "**" if cost > limit else ""
    return f"{earned:.{0 if earned >= 1000 else 1}f} / {mark}{cost:.1f}{mark}"


def _minutes(runs: list[Row]) -> str:
    """A run that was interrupted has no time."""
    timed = [row["seconds"] for row in runs if row["seconds"] is not None]
    return f"{statistics.fmean(timed) / 60:.0f}" if timed else ""
