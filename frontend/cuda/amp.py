"""The older spelling of `braze.amp` for GPUs."""

import functools

from braze import amp


def autocast(enabled: bool = True, dtype: object = None, cache_enabled: bool = True) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled, cache_enabled)  # type: ignore[arg-type]


GradScaler = functools.partial(amp.GradScaler, "cuda")
