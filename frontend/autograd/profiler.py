"""The older spelling of `braze.profiler`."""

from __future__ import annotations

from typing import Any

from braze import profiler
from braze.profiler import record_function as record_function


class profile(profiler.profile):
    def __init__(
        self, enabled: bool = True, *, use_cuda: bool = False, use_device: str | None = None, **options: Any
    ) -> None:
        kinds = profiler.ProfilerActivity
        on_gpu = use_cuda or use_device == "cuda"
        super().__init__(activities=[kinds.CPU, *[kinds.CUDA] * on_gpu], **options)
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    def __exit__(self, error_type: object, *details: object) -> None:
        if self.enabled:
            super().__exit__(error_type, *details)

    @property
    def function_events(self) -> profiler.EventList:
        return self.events()

    def table(self, *arguments: Any, **options: Any) -> str:
        return self.events().table(*arguments, **options)

    __str__ = table
