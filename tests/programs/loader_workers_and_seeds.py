"""Loader workers draw reproducible, distinct random numbers and see tensors that were computed before they started."""

import random

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info


class Noisy(Dataset):
    def __init__(self):
        self.rows = (torch.arange(8.0) - 3.5) / 2
        self.epoch = torch.zeros(1).share_memory_()

    def __len__(self):
        return 8

    def __getitem__(self, i):
        return (
            self.rows[i] + self.epoch[0] * 10,
            torch.randint(100, ()),
            random.randrange(100),
            np.random.randint(100),
        )


class Shards(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return (torch.tensor(i) * 2 for i in range(info.id, 7, info.num_workers))


if __name__ == "__main__":
    for options in (
        {"num_workers": 0},
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True, "generator": torch.Generator().manual_seed(3)},
    ):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        data = Noisy()
        loader = DataLoader(data, batch_size=3, shuffle=True, **options)
        for epoch in range(2):
            data.epoch.fill_(epoch)
            print(options["num_workers"], [torch.cat(column).tolist() for column in zip(*loader)])
        print("main stream", torch.rand(1).item())
    print([batch.tolist() for batch in DataLoader(Shards(), batch_size=3, num_workers=2)])
