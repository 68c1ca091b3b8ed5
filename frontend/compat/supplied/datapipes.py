"""The base classes of data pipes, which are datasets that chain by registered methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from braze.utils.data.dataset import Dataset, IterableDataset

T = TypeVar("T")


class _Chaining:
    functions: ClassVar[dict[str, Any]]

    @classmethod
    def register_datapipe_as_function(cls, function_name: str, cls_to_register: Any, **options: Any) -> None:
        if function_name in cls.functions:
            raise ValueError(f"a data pipe named {function_name!r} is already registered")
        cls.functions[function_name] = cls_to_register

    def __getattr__(self, name: str) -> Any:
        if name not in self.functions:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return functools.partial(self.functions[name], self)


class IterDataPipe(_Chaining, IterableDataset[T]):
    functions: ClassVar[dict[str, Any]] = {}


class MapDataPipe(_Chaining, Dataset[T]):
    functions: ClassVar[dict[str, Any]] = {}


def functional_datapipe(name: str, enable_df_api_tracing: bool = False) -> Callable[[Any], Any]:
    """Make `pipe.NAME(...)` wrap a pipe in the decorated class."""

    def register(cls: Any) -> Any:
        base = MapDataPipe if issubclass(cls, MapDataPipe) else IterDataPipe
        base.register_datapipe_as_function(name, cls)
        return cls

    return register
