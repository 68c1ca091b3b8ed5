"""Operations on a tensor subclass return that subclass."""

import torch


class Celsius(torch.Tensor):
    def describe(self):
        return "degrees"


t = torch.tensor([[10.0, 20.0], [30.0, 40.0]]).as_subclass(Celsius)
results = {
    "sum": t + 1,
    "slice": t[0],
    "clone": t.clone(),
    "stack": torch.stack([t, t]),
    "cast": t.double(),
    "product": torch.eye(2) @ t,
}
for name, result in results.items():
    print(name, type(result).__name__, result.describe() if isinstance(result, Celsius) else "no unit")
