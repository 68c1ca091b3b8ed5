"""The operations on tensors, by family. Each publishes itself through the registry when it loads."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
