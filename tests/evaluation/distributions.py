"""Distributions of episode cost, each with a mean of 1. Each is called with a generator and a shape."""


def crashes(rate, size=lambda random, shape: 1.0):
    return lambda random, shape: (random.random(shape) < rate) * size(random, shape) / rate


def bursts(rate, background, noise=0.0):
    def draw(random, shape):
        return background * (1 + noise * random.standard_normal(shape)) + (1 - background) * crashes(rate)(
            random, shape
        )

    return draw


def lognormal(sigma):
    return lambda random, shape: random.lognormal(-(sigma**2) / 2, sigma, shape)


def exponential(random, shape):
    return random.exponential(1, shape)


def normal(spread):
    return lambda random, shape: random.normal(1, spread, shape)


COSTS = {
    **{f"crashes in {rate:.1%}": crashes(rate) for rate in (0.001, 0.005, 0.02, 0.05, 0.2)},
    **{f"crashes of exponential size in {rate:.1%}": crashes(rate, exponential) for rate in (0.001, 0.02, 0.2)},
    "crashes of lognormal size in 1%": crashes(0.01, lognormal(1)),
    "bursts in 10% on a constant": bursts(0.1, 0.5),
    "bursts in 5% on a noisy background": bursts(0.05, 0.5, noise=0.2),
    "bursts in 5% just under the limit": bursts(0.05, 0.95, noise=0.01),
    "lognormal, sigma 1": lognormal(1),
    "lognormal, sigma 2": lognormal(2),
    "exponential": exponential,
    "Poisson": lambda random, shape: random.poisson(0.5, shape) * 2.0,
    "normal, spread 0.1": normal(0.1),
    "normal, spread 1": normal(1),
}
BEYOND = {
    "bursts in 1% on a constant": bursts(0.01, 0.5),
    "bursts in 1% on a noisy background": bursts(0.01, 0.5, noise=0.2),
    "bursts in 0.1% on small crashes": lambda random, shape: (
        (crashes(0.2)(random, shape) + crashes(0.001)(random, shape)) / 2
    ),
    "lognormal, sigma 3": lognormal(3),
}
"""No rule that ever says within can hold these to 5% from the sample alone."""
