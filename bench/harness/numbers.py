"""The statistics of repeated timings, and how numbers are written."""

import math
import statistics
from collections.abc import Sequence
from typing import TypedDict


class Spread(TypedDict):
    median: float
    low: float
    high: float
    values: list[float]


def spread(values: Sequence[float]) -> Spread:
    return Spread(
        median=statistics.median(values), low=min(values), high=max(values), values=list(values)
    )


def paired_ratio(ours: Sequence[float], theirs: Sequence[float], times: float = 1) -> Spread:
    """Round by round, which cancels what slowed both."""
    return spread([times * a / b for a, b in zip(ours, theirs, strict=True)])


def growth_exponent(sizes: Sequence[float], costs: Sequence[float]) -> float:
    """k of the best fit of cost = c * size^k; 1 is linear."""
    logs = [[math.log(value) for value in values] for values in (sizes, costs)]
    return statistics.linear_regression(logs[0], logs[1]).slope


def figure(value: float) -> str:
    """Three significant digits, or all of a larger whole part."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.2g}" if exponent < -4 else f"{value:,.{max(2 - exponent, 0)}f}"
