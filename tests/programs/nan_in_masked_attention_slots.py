"""Whether NaN in a masked slot reaches hand-written attention does not depend on length or on what is read."""

import torch

torch.manual_seed(0)
for length in 8, 300:
    for spoiled in "key", "value":
        for form in "fill", "add":
            for peek in False, True:
                q, k, v = (torch.randn(1, 2, length, 16) for _ in range(3))
                hidden = torch.arange(length) >= length // 4
                (k if spoiled == "key" else v)[:, :, -1] = torch.nan
                scores = q @ k.mT / 4
                if form == "fill":
                    scores = scores.masked_fill(hidden, -torch.inf)
                else:
                    scores = scores + torch.zeros(length).masked_fill(hidden, -torch.inf)
                weights = scores.softmax(-1)
                if peek:
                    weights.tolist()
                out = weights @ v
                del scores, weights
                print(
                    length,
                    spoiled,
                    form,
                    "weights read" if peek else "unread",
                    "NaN rows",
                    int(out.isnan().any(-1).sum()),
                )
