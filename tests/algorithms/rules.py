"""A planner's rule, importable by path."""

from lit_saferl.planning import CCE


class Contrary(CCE):
    """Refits to the plans that CCE ranks last."""

    def weights(self, returns, feasible, violation):
        return super().weights(-returns, feasible, -violation)
