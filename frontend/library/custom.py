"""`custom_op`: an operator from an annotated function."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from braze.library import registration
from braze.library.dispatch import dispatch_key
from braze.library.registration import Kernel
from braze.library.schemas import infer_schema

DeviceTypes = str | Sequence[str] | None


class CustomOpDef:
    """An operator that can be called, and given further kernels and rules."""

    def __init__(self, name: str, schema: str, function: Kernel, tags: Any) -> None:
        # Defining a name again replaces it, as when a notebook's cell runs twice.
        registration.forget(name)
        registration.define(name, schema, tags=tags or ())
        self._qualname, self._schema, self._init_fn = name, schema, function
        self._opoverload = registration.overload_of(name)
        self._opoverload.definition.opaque = True
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._opoverload(*arguments, **options)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def register_kernel(self, device_types: DeviceTypes, fn: Kernel | None = None, /) -> Any:
        return registration.register_kernel(self, device_types, fn)

    def register_fake(self, fn: Kernel, /) -> Any:
        return registration.register_fake(self, fn)

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        registration.register_autograd(self, backward, setup_context=setup_context)

    def register_vmap(self, func: Kernel | None = None) -> Any:
        return registration.register_vmap(self, func)

    def register_autocast(self, device_type: str, cast_inputs: Any) -> None:
        registration.register_autocast(self, device_type, cast_inputs)

    @contextlib.contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        """Switch one device type's kernel off or on within a block. The default kernel stands in."""
        definition, keys = self._opoverload.definition, {dispatch_key(device_type)}
        before = definition.disabled
        definition.disabled = before - keys if enabled else before | keys
        try:
            yield
        finally:
            definition.disabled = before


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Make a function the operator "namespace::name", which is opaque to autograd. Also a decorator."""

    def define(function: Kernel) -> CustomOpDef:
        result = CustomOpDef(
            name, schema or infer_schema(function, mutates_args=mutates_args), function, tags
        )
        arguments = result._opoverload._schema.arguments
        written = {argument.name for argument in arguments if argument.is_write}
        if schema is not None and mutates_args != "unknown" and written != set(mutates_args):
            raise ValueError(f"{name}: mutates_args is {mutates_args}, but the schema mutates {written}")
        if any(argument.kwarg_only and argument.type.startswith("Tensor") for argument in arguments):
            raise NotImplementedError(f"{name}: custom_op with kwarg-only Tensor args is unsupported")
        result.register_kernel(device_types, function)
        return result

    return define if fn is None else define(fn)
