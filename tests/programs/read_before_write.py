"""A result holds the values its inputs had when the op was called, however late it is read."""

import torch

for order in ("oldest first", "newest first"):
    x = torch.tensor([1.0, 2.0, 3.0, 4.0])
    seen = [x * 10]
    x[0] = -5.0
    seen.append(x.sum())
    x[2:].mul_(2)
    seen.append(x.clone())
    x += seen[0]
    seen.append(torch.cat([x[:1], x[3:]]))
    x.zero_()
    seen.append(x + 1)
    print(order, [t.tolist() for t in (seen if order == "oldest first" else reversed(seen))])
table, index = torch.tensor([10, 20, 30]), torch.tensor([2, 0])
picked = table[index]
index.fill_(1)
table.neg_()
print("lookup", picked.tolist(), table[index].tolist())
source, target = torch.ones(3), torch.zeros(3)
target[:] = source
source.add_(6)
print("copy", target.tolist(), source.tolist())
w = torch.tensor([1.0, -2.0], requires_grad=True)
loss = (w * w).sum()
loss.backward()
with torch.no_grad():
    w -= 0.25 * w.grad
print("loss read after the update", w.tolist(), loss.item(), w.grad.tolist())
