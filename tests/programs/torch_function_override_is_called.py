"""A subclass that overrides an operation through __torch_function__ gets its own result."""

import torch
import torch.nn.functional as F


class Packed(torch.Tensor):
    """Holds a weight divided by 100."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is F.linear:
            return F.linear(args[0], args[1].as_subclass(torch.Tensor) * 100, *args[2:])
        return super().__torch_function__(func, types, args, kwargs or {})


weight = torch.tensor([[0.01, 0.02], [0.03, -0.04]]).as_subclass(Packed)
x = torch.tensor([[1.0, 2.0]])
print("without bias", F.linear(x, weight).tolist())
print("with bias", F.linear(x, weight, torch.ones(2)).tolist())
