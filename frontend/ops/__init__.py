"""The operations on tensors, by family. Each registers itself with `braze.registry` when it loads."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
