"""The older spelling of `braze.amp` for GPUs."""

from typing import Any

from braze import amp
from braze.core.tensor.pickled_names import shared_with_torch


def autocast(enabled: bool = True, dtype: object = None, cache_enabled: bool = True) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled, cache_enabled)  # type: ignore[arg-type]


@shared_with_torch
class GradScaler(amp.GradScaler):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("cuda", *arguments, **options)
