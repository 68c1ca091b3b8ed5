"""The older spelling of `braze.amp` for GPUs."""

import functools
from typing import Any

from braze import amp
from braze.compat.spellings import extend
from braze.core.tensor.pickled_names import shared_with_torch

custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


@shared_with_torch
class GradScaler(amp.GradScaler):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__("cuda", *arguments, **options)


extend(__name__)
