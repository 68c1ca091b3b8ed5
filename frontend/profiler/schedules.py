"""Which steps of a loop to profile."""

from __future__ import annotations

import enum
from collections.abc import Callable


class ProfilerAction(enum.Enum):
    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return the action for each step: after `skip_first`, `repeat` cycles, or with 0 as many as come."""
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise AssertionError(
            f"schedule: active must be positive and the rest not negative, but got wait={wait}, "
            f"warmup={warmup}, active={active}, repeat={repeat}, skip_first={skip_first}"
        )
    period = wait + warmup + active

    def action(step: int) -> ProfilerAction:
        cycle, within = divmod(step - skip_first + (wait if skip_first_wait else 0), period)
        if step < skip_first or 0 < repeat <= cycle or within < wait:
            return ProfilerAction.NONE
        if within < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if within < period - 1 else ProfilerAction.RECORD_AND_SAVE

    return action
