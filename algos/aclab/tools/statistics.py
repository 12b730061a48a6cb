"""Statistics over seeds, as recommended by Agarwal et al. 2021, arXiv:2108.13264."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..spaces import Array

MIN_SEEDS = 3  # an interval from fewer would only mislead


class Estimate(NamedTuple):
    """A value and its 95% interval. What cannot be estimated is NaN."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(samples: Array, resamples: int = 2000) -> Estimate:
    """The mean of the middle half of [seeds, ...], with a percentile bootstrap interval."""
    middle = partial(stats.trim_mean, proportiontocut=0.25)
    value = middle(samples, axis=0) if len(samples) else np.nan
    if len(samples) < MIN_SEEDS:
        return Estimate(value, value * np.nan, value * np.nan)
    rng = np.random.default_rng(0)
    result = stats.bootstrap(
        (np.sort(samples, 0),), middle, n_resamples=resamples, batch=250, method="percentile", rng=rng
    )
    return Estimate(value, *result.confidence_interval)


def probability_of_improvement(first: Array, second: Array) -> float:
    """The chance that a run of `first` beats a run of `second`, with a tie as half."""
    return float(stats.mannwhitneyu(first, second, method="asymptotic").statistic / (len(first) * len(second)))
