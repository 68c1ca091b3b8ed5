"""Recurrent layers on packed, unsorted sequences ignore the padding, batch after batch."""

import torch
import torch.nn as nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.manual_seed(0)
layers = {
    "lstm": nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True, dropout=0.3),
    "projected": nn.LSTM(3, 5, proj_size=2, batch_first=True),
    "gru": nn.GRU(3, 4, bidirectional=True, batch_first=True),
}
for name, layer in layers.items():
    for lengths in [2, 4, 1], [3, 1, 3, 2], [1]:
        x = torch.randn(len(lengths), 4, 3)
        x[torch.arange(4) >= torch.tensor(lengths)[:, None]] = torch.nan
        x.requires_grad_()
        out, state = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        padded, back = pad_packed_sequence(out, batch_first=True, padding_value=-1.0, total_length=4)
        last = state if name == "gru" else state[0]
        layer.zero_grad()
        (padded.square().sum() + last[:, 0].sum()).backward()
        print(
            name,
            back.tolist(),
            *(f"{t.sum().item():.4f}" for t in (padded, last[:, -1], x.grad, layer.weight_hh_l0.grad)),
        )
