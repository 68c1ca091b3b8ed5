"""where sends a zero gradient into the branch not taken, and zero times an infinite slope is NaN."""

import torch


def show(label, function, values):
    x = torch.tensor(values, requires_grad=True)
    y = function(x)
    y.sum().backward()
    print(label, y.tolist(), "gradient", x.grad.tolist())


points = [-4.0, 0.0, 9.0]
show("guard outside sqrt", lambda x: torch.where(x > 0, x.sqrt(), 0.0), points)
show("guard inside sqrt", lambda x: torch.where(x > 0, x, 1.0).sqrt(), points)
show("guard outside log", lambda x: torch.where(x > 0, x.log(), x), points)
show("guard outside division", lambda x: torch.where(x != 0, 1 / x, 0.0), points)
show("select first", lambda x: x[x > 0].log(), points)
show("select last", lambda x: x.log()[x > 0], points)
show("fill first", lambda x: x.masked_fill(x <= 0, 1.0).log(), points)
show("overflow not taken", lambda x: torch.where(x < 5, x.exp(), x), [1.0, 200.0])
show("nan constant not taken", lambda x: torch.where(x > -9, 3 * x, float("nan")), points)
show("nan gradient is blocked", lambda x: torch.where(x > 0, x, -1.0).sqrt(), points)
show("masked softmax", lambda x: x.masked_fill(x < 0, float("-inf")).softmax(0)[1], [-1.0, 0.0, 1.0])
