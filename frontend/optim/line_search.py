"""A line search for the strong Wolfe conditions: Nocedal and Wright, algorithms 3.5 and 3.6."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

SUFFICIENT_DECREASE, CURVATURE, NARROWEST = 1e-4, 0.9, 1e-9


class Point(NamedTuple):
    """The objective at some distance along the search direction."""

    distance: float
    loss: float
    slope: float
    gradient: Any


def _cubic_minimum(first: Point, second: Point, lower: float, upper: float) -> float:
    """Return where the cubic through two points is least, within bounds."""
    near, far = sorted((first, second), key=lambda point: point.distance)
    width = far.distance - near.distance
    try:
        bend = near.slope + far.slope - 3 * (far.loss - near.loss) / width
        root = math.sqrt(bend * bend - near.slope * far.slope)
        best = far.distance - width * (far.slope + root - bend) / (far.slope - near.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (lower + upper) / 2 if math.isnan(best) else min(max(best, lower), upper)


def strong_wolfe(
    evaluate: Callable[[float], Point], origin: Point, distance: float, reach: float, budget: int
) -> Point:
    """Return an acceptable point, trying `distance` first. `reach` is the direction's largest element."""

    def too_high(point: Point) -> bool:
        return point.loss > origin.loss + SUFFICIENT_DECREASE * point.distance * origin.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -CURVATURE * origin.slope

    previous, point, tries = origin, evaluate(distance), 0
    while tries < budget:
        if too_high(point) or (tries > 1 and point.loss >= previous.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        least = point.distance + 0.01 * (point.distance - previous.distance)
        previous, point = point, evaluate(_cubic_minimum(previous, point, least, 10 * point.distance))
        tries += 1
    else:
        previous = origin

    low, high = (previous, point) if previous.loss <= point.loss else (point, previous)
    crept = False
    for _ in range(tries, budget):
        lower, upper = sorted((low.distance, high.distance))
        if (upper - lower) * reach < NARROWEST:
            break
        distance, margin = _cubic_minimum(low, high, lower, upper), 0.1 * (upper - lower)
        # One trial may hug an end of the bracket; a second is pushed inward.
        hugs = min(upper - distance, distance - lower) < margin
        crept = hugs and not crept and lower < distance < upper
        if hugs and not crept:
            distance = upper - margin if upper - distance < distance - lower else lower + margin
        point = evaluate(distance)
        if too_high(point) or point.loss >= low.loss:
            low, high = (low, point) if low.loss <= point.loss else (point, low)
        elif flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.distance - low.distance) >= 0 else high
    return low
