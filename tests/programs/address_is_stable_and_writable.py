"""A tensor keeps its address through in-place updates, and memory written at that address is the tensor's."""

import ctypes

import torch

x = torch.arange(4.0) + 1
address = x.data_ptr()
snapshot, doubled = x.clone(), x * 2
x.add_(10)
print(
    "same address after an update",
    x.data_ptr() == address,
    "earlier clone elsewhere",
    snapshot.data_ptr() != address,
)
y = torch.arange(4.0) + 1
cells = (ctypes.c_float * 4).from_address(y.data_ptr())
tripled = y * 3
cells[0] = 100.0
print("tensor sees the write", y.tolist())
print("earlier result does not", tripled.tolist())
y.copy_(doubled)
y.sum().item()
print("same address after a copy", y.data_ptr() == ctypes.addressof(cells))
