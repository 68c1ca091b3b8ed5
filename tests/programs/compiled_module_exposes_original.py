"""A compiled module keeps the original as _orig_mod, and its checkpoint names say so."""

import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(2, 2)
compiled = torch.compile(net, backend="eager")
print(list(compiled.state_dict()))
print(compiled._orig_mod is net, list(compiled._orig_mod.state_dict()))
