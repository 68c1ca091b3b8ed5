"""An indexed write to shared memory touches only the elements that it names."""

import torch
import torch.multiprocessing as mp


def fill(table, rank):
    for row in range(rank, len(table), 2):
        table[torch.tensor([row])] = torch.ones(1, 64)


if __name__ == "__main__":
    table = torch.zeros(4000, 64).share_memory_()
    workers = [mp.get_context("fork").Process(target=fill, args=(table, rank)) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print("rows lost", int((table[:, 0] == 0).sum()))
