"""The operations on tensors, by family. Each registers itself with `braze.registry` when it loads."""

import importlib
import pkgutil
from types import FunctionType

from braze.registry import functions

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

# A model may hold one of these, and pickle finds a function by its module and name. Many are closures that
# no module lists, so all go by their first public name.
for _name, _function in functions.items():
    if type(_function) is FunctionType and _function.__module__.startswith((__name__, "braze.aliasing")):
        _function.__module__, _function.__qualname__ = "braze", _name
