"""Choosing a mixture, where it earns clearly more than any one policy. See docs/explanation/best-policy.md."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lit_saferl.callbacks.candidates import NO_EPISODES, STRICT, Candidate, Mean, judged_together, safest
from lit_saferl.callbacks.choice import ENOUGH, FEWEST, FIRST_BATCH, SIGNIFICANT, Trials, best_qualified
from lit_saferl.callbacks.envelope import units_of
from lit_saferl.config.limits import requirements_of
from lit_saferl.functional.shares import best_shares
from lit_saferl.policy.mixture import Member, is_constant

ON_LIMIT = 0.1, 0.3
"""A last policy is on its limit if its cost is at most so far over it: less a standard error, and plus one."""
FEWEST_EPISODES, FEWEST_EACH = 40, 10
"""A choice that cannot afford so many makes no mixture: in all, and for each member's first batch."""
SINGLES_SHARES = (0.05, 0.15)
"""Of the remaining steps: what single policies get before each look at whether a mixture is worth measuring."""
SCREENING_SHARE = 0.2
SCREENING_BATCHES = 16
MARGIN, REUSED_MARGIN = 2.0, 3.0
"""The standard errors by which a mixture's measured cost stays below its limit: on fresh episodes, and on those that
the choice has already seen. A policy got more of those for as long as its cost looked low."""
HEADROOM = 0.9
"""Until the margin is known, episodes are spent as if it left this share of the limits."""
NARROW = 0.005
"""A standard error of this share of the limit needs no more episodes."""


class Bar(NamedTuple):
    """What a mixture must beat."""

    least_gain: float
    """Over the best single policy's return, as a share of the range of the run's returns."""
    counts_last: bool
    """Whether the last policy is a rival while it seems to be on its limit."""


USUAL, RESCUE = Bar(0.1, counts_last=True), Bar(0.3, counts_last=False)
"""The second is for when the last policy has had all its episodes, and proved to be over a limit."""


class Measures(NamedTuple):
    """Means and standard errors, (policies, 1 + limits): the return, and then each cost as a share of its limit."""

    means: np.ndarray
    errors: np.ndarray

    @classmethod
    def so_far(cls, policies: Sequence[Candidate]) -> "Measures":
        """From all that is known of each, training's episodes included."""
        pairs = np.array([[each.earned, *each.spent] for each in policies])
        return cls(*pairs.transpose(2, 0, 1) / units_of(policies[0].objective))

    @classmethod
    def fresh(cls, members: Sequence[Candidate]) -> "Measures":
        """From their own episodes alone. Errors allow for one more that costs as much as the costliest of any."""
        samples = [np.array([values for values, _, _ in each.objective.samples(each.tested)]) for each in members]
        means, counts = np.array([each.mean(1) for each in samples]), np.array([[len(each.tested)] for each in members])
        unseen = np.array([0, *members[0].costliest]) - means
        unseen[:, 0] = 0
        variances = np.array([each.var(1, ddof=1) for each in samples]) + unseen**2 / counts
        units = units_of(members[0].objective)
        return cls(means / units, np.sqrt(variances / counts) / units)

    def shares(self, hope: float = 0.0, limit: float = 1.0) -> np.ndarray | None:
        """With every figure better by `hope` standard errors, for this share of each `limit`."""
        returns, costs = self.means[:, 0] + hope * self.errors[:, 0], self.means[:, 1:]
        hoped = np.maximum(costs - hope * self.errors[:, 1:], costs.clip(max=0))
        return best_shares(returns, hoped / limit)

    def final_shares(self, margin: float) -> np.ndarray | None:
        """The best that keep the `margin`, among those with at most one member more than there are limits."""
        (count, columns), found = self.means.shape, []
        for rows in map(list, itertools.combinations(range(count), min(count, columns))):
            means = self.means[rows]
            if (shares := best_shares(means[:, 0], means[:, 1:], margin * self.errors[rows, 1:])) is not None:
                found.append(np.bincount(rows, shares, count))
        return max(found, key=lambda shares: self.earned(shares).value, default=None)

    def earned(self, shares: np.ndarray) -> Mean:
        return Mean(float(shares @ self.means[:, 0]), float(np.linalg.norm(shares * self.errors[:, 0])))


class MixtureSearch:
    """Shares the steps of some `trials` between single policies and a mixture.

    `snapshots` may be members as the contenders may. `constants` gives those that are worth a few episodes each.
    If there are `planned` members, none are screened: their table rests on far more steps than any screening could.
    """

    def __init__(
        self,
        trials: Trials,
        snapshots: Sequence[Candidate],
        constants: Callable[[], Sequence[Candidate]],
        planned: Sequence[Candidate] = (),
        most_episodes: int | None = None,
    ) -> None:
        self.trials, self._constants, self._planned = trials, constants, planned
        self._pool = {each.name: each for each in (*snapshots, *planned)}
        self._most_episodes = most_episodes or trials.most_episodes
        self._constants_tried = False

    def settled(self, contenders: list[Candidate]) -> tuple[list[Candidate], list[Member]]:
        """The `contenders`, of which the last policy is the first, with their episodes; and any mixture's members."""
        for share in SINGLES_SHARES:
            if not self._is_promising(contenders, USUAL):
                break
            reserve = (1 - share) * self.trials.steps
            self.trials.steps -= reserve
            contenders = self.trials.tried(contenders)
            self.trials.steps += reserve
            if self._is_promising(contenders, USUAL):
                members = self._mixture(contenders, USUAL)
                contenders = self._updated(contenders)
                if members:
                    return contenders, members
        contenders = self.trials.tried(contenders)
        self._pool |= {each.name: each for each in contenders}
        needs_rescue = contenders[0].excess() > 0 and self._is_promising(contenders, RESCUE)
        if members := self._mixture(contenders, RESCUE) if needs_rescue else []:
            return self._updated(contenders), members
        return self._diluted(contenders)

    def _diluted(self, contenders: list[Candidate]) -> tuple[list[Candidate], list[Member]]:
        """Mix a last policy that missed its limit with the choice, by the episodes that both have had.

        A short run has none left to measure members afresh, and its choice may be a policy that learned nothing.
        """
        last, chosen = contenders[0], best_qualified(contenders)
        if chosen is None or chosen is last or not last.longest:
            return contenders, []
        pair = self._updated([last, chosen])
        if (shares := (known := Measures.so_far(pair)).shares()) is None:
            return contenders, []
        if not self._gains(known.earned(shares), [chosen], RESCUE):
            return contenders, []
        for each, wanted in (pair[1], FEWEST_EACH), (pair[0], ENOUGH):
            if (count := min(wanted - len(each.tested), self._room(each))) > 0:
                self._played(each, count)
        pair = judged_together(self._updated(pair), last.objective)
        counts, contenders = [len(each.tested) for each in pair], self._updated(contenders)
        enough = min(counts) >= FEWEST_EACH and sum(counts) >= FEWEST_EPISODES
        return contenders, self._members(pair, contenders, RESCUE, REUSED_MARGIN) if enough else []

    @property
    def _known(self) -> list[Candidate]:
        known = [each for each in self._pool.values() if each.longest]
        return judged_together(known, known[0].objective) if known else []

    def _updated(self, policies: Sequence[Candidate]) -> list[Candidate]:
        return [self._pool[each.name] for each in policies]

    def _is_promising(self, contenders: Sequence[Candidate], bar: Bar) -> bool:
        self._pool |= {each.name: each for each in contenders}
        if not contenders[0].longest or self._room(contenders[0]) < FEWEST_EPISODES:
            return False
        measures, rivals = Measures.so_far(self._known), self._rivals(contenders, bar)
        # A constant action may cost nothing, and earn as little as the worst snapshot.
        idle = np.zeros_like(measures.means[:1])
        idle[0, 0] = measures.means[:, 0].min()
        means = np.concatenate([measures.means, idle])
        shares = best_shares(means[:, 0], means[:, 1:])
        return shares is not None and self._gains(Mean(shares @ means[:, 0], 0), rivals, bar)

    def _rivals(self, contenders: Sequence[Candidate], bar: Bar) -> list[Candidate]:
        """What a mixture must beat: the choice if that keeps its limits, and the last policy if that sits on them."""
        last, chosen = contenders[0], best_qualified(contenders)
        sits = bar.counts_last and last.excess(-1) <= ON_LIMIT[0] and last.excess(1) <= ON_LIMIT[1]
        return ([chosen] if chosen else []) + [last] * sits

    def _gains(self, earned: Mean, rivals: Sequence[Candidate], bar: Bar, errors: float = 0) -> bool:
        least = bar.least_gain * (earned.value - min(each.earned.value for each in self._known))
        return all(
            earned.value - each.earned.value > max(least, errors * math.hypot(earned.error, each.earned.error))
            for each in rivals
        )

    def _mixture(self, contenders: Sequence[Candidate], bar: Bar) -> list[Member]:
        """Choosing the best of several biases their figures, so the members are then measured on fresh episodes."""
        members = self._measured(self._updated(self._planned) or self._screened(contenders, bar))
        return self._members(members, contenders, bar, MARGIN)

    def _members(
        self, members: Sequence[Candidate], contenders: Sequence[Candidate], bar: Bar, margin: float
    ) -> list[Member]:
        """With the shares that their own episodes give them; none unless that mixture beats the `contenders`."""
        if not members or (shares := (measures := Measures.fresh(members)).final_shares(margin)) is None:
            return []
        found = [(each, share) for each, share in zip(members, shares.tolist(), strict=True) if share]
        if len(found) < 2 or all(is_constant(each.weights) for each, _ in found):
            return []
        # The steps are spent by now, so only a policy that has qualified could take its place.
        rivals = [best_qualified(self._updated(contenders)), *(each for each in members if each.qualifies(STRICT))]
        if not self._gains(measures.earned(shares), list(filter(None, rivals)), bar, SIGNIFICANT):
            return []
        return [_member(*pair) for pair in sorted(found, key=lambda pair: pair[0].excess())]

    def _screened(self, contenders: Sequence[Candidate], bar: Bar) -> list[Candidate]:
        """The members of the most promising mixture; none if it promises too little."""
        self._screen()
        tested = [each for each in self._known if len(each.tested) >= FEWEST]
        if not tested or (shares := Measures.so_far(tested).shares()) is None:
            return []
        if not self._gains(Measures.so_far(tested).earned(shares), self._rivals(self._updated(contenders), bar), bar):
            return []
        # The safest is there in case the others prove to cost more than they seemed to.
        reserve = safest(tested)
        return [each for each, share in zip(tested, shares, strict=True) if share or each is reserve]

    def _screen(self) -> None:
        """Give episodes to whichever policies might be in the best mixture."""
        steps, stop = SCREENING_SHARE * self.trials.steps, (1 - SCREENING_SHARE) * self.trials.steps
        if not self._constants_tried:
            self._constants_tried = True
            self._pool |= {each.name: each for each in self._constants()}
        while self.trials.steps > stop:
            measures = Measures.so_far(known := self._known)
            if (shares := measures.shares(hope=1)) is None:
                return
            errors = measures.errors / [np.ptp(measures.means[:, 0]) or 1, *[1] * len(known[0].spent)]
            pick = known[_worth(known, shares, errors).argmax()]
            wanted = max(self.trials.affordable(pick, steps / SCREENING_BATCHES), FEWEST)
            if not (count := min(wanted, self._room(pick))):
                return
            self._played(pick, count)

    def _measured(self, members: Sequence[Candidate]) -> list[Candidate]:
        """The `members` with fresh episodes alone, spent where they narrow the mixture's cost the most.

        Empty if there is only one, or too few episodes are to be had.
        """
        if len(members) < 2:
            return []
        if (batch := min(min(map(self._affordable, members)) // len(members), FIRST_BATCH)) < FEWEST_EACH:
            return []
        fresh = [self._played(replace(each, tested=NO_EPISODES, trained=NO_EPISODES), batch) for each in members]
        if min(len(each.tested) for each in fresh) < batch:  # The environment repeats itself.
            return []
        played = [batch] * len(fresh)
        while True:
            fresh, known = judged_together(fresh, fresh[0].objective), Measures.so_far(self._updated(members))
            errors, shares = Measures.fresh(fresh).errors[:, 1:], known.shares(limit=HEADROOM)
            if shares is None and (shares := known.shares(hope=1)) is None:
                return fresh
            rooms = [self._room(each, count) for each, count in zip(fresh, played, strict=True)]
            worth = _worth(fresh, shares, errors) * (np.array(rooms) >= FEWEST)
            if not worth.any() or np.linalg.norm(shares[:, None] * errors, axis=0).max() < NARROW:
                return fresh
            at = int(worth.argmax())
            count = min(played[at], rooms[at])
            fresh[at], played[at] = self._played(fresh[at], count), played[at] + count

    def _affordable(self, policy: Candidate) -> int:
        return self.trials.affordable(policy, self.trials.steps)

    def _room(self, policy: Candidate, played: int = 0) -> int:
        allowed = self._most_episodes - max(played, len(policy.tested))
        return max(min(allowed, self._affordable(policy)), 0)

    def _played(self, policy: Candidate, episodes: int) -> Candidate:
        """The `policy` with so many more `episodes`. They are added to all that is known of it, too."""
        report = self.trials.play(policy, episodes)
        self._pool[policy.name] = self._pool[policy.name].with_episodes(report)
        return policy.with_episodes(report)


def _worth(policies: Sequence[Candidate], shares: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(policies,): about how much a step of each would take off the variance of the mixture's figures."""
    steps = [each.longest + (each.tested[:, -1].sum() if len(each.tested) else 0) for each in policies]
    return shares**2 * (errors**2).sum(1) / steps


def _member(policy: Candidate, share: float) -> Member:
    name = policy.description or f"the snapshot of step {policy.steps:,}"
    limits = requirements_of(policy.objective.cost_limit)
    costs = tuple(limit.mirrored(each.value) for limit, each in zip(limits, policy.spent, strict=True))
    deviations = tuple(float(values.std()) for values, _, _ in policy.objective.samples(policy.tested)[1:])
    return Member(name, share, policy.earned.value, costs, deviations, len(policy.tested), policy.weights)
