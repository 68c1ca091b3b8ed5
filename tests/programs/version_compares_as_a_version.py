"""torch.__version__ compares as a version, and a module that does not exist cannot be imported."""

import importlib.util

import torch

print(torch.__version__ >= "2.4.0", torch.__version__ < "2.6", torch.__version__ >= (2, 0))
print(importlib.util.find_spec("torch.no_such_module"))
