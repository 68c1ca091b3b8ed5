"""Under CPU autocast a gated cell keeps the float32 state it is given, so a closed gate preserves it."""

import torch
import torch.nn as nn

torch.manual_seed(0)
cell = nn.GRUCell(2, 3)
with torch.no_grad():
    cell.bias_ih[3:6] = 30.0
state, x = torch.tensor([[1.001, 300.7, -0.1234]]), torch.ones(1, 2)
with torch.no_grad(), torch.autocast("cpu", dtype=torch.bfloat16):
    cell.weight_hh.zero_()
    kept = cell(x, state)
    print("kept", kept.dtype, [f"{v:.3f}" for v in kept[0].tolist()])
    print("lstm cell", [t.dtype for t in nn.LSTMCell(2, 3)(x)])
    print("gru", nn.GRU(2, 3)(x)[0].dtype)
