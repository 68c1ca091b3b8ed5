"""Opacus gets each sample's gradient by hooks, by functorch and by ghost clipping, on several layers."""

import opacus
import torch
from opacus.layers import DPLSTM, DPMultiheadAttention
from opacus.utils.batch_memory_manager import BatchMemoryManager
from opacus.validators import ModuleValidator
from torch import nn


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.recurrent = nn.Embedding(10, 4), DPLSTM(4, 4, batch_first=True)
        self.norm, self.head = nn.LayerNorm(4), nn.Linear(4, 2)
        self.attention = DPMultiheadAttention(4, 2, batch_first=True)

    def forward(self, words):
        states = self.norm(self.recurrent(self.embedding(words))[0])
        return self.head(self.attention(states, states, states)[0].mean(1))


def images():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 2)
    return ModuleValidator.fix(nn.Sequential(*layers), num_groups=2), torch.randn(16, 1, 6, 6)


def train(make, mode):
    torch.manual_seed(0)
    model, x = make()
    engine, criterion = opacus.PrivacyEngine(accountant="rdp"), nn.CrossEntropyLoss()
    model, optimizer, *private_criterion, loader = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1),
        criterion=criterion,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.arange(16) % 2), 8),
        noise_multiplier=0.5,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    criterion = private_criterion[0] if private_criterion else criterion
    with BatchMemoryManager(data_loader=loader, max_physical_batch_size=6, optimizer=optimizer) as batches:
        for inputs, labels in batches:
            optimizer.zero_grad()
            criterion(model(inputs), labels).backward()
            optimizer.step()
    engine.save_checkpoint(path="private.pt", module=model, optimizer=optimizer)
    engine.load_checkpoint(path="private.pt", module=model, optimizer=optimizer)
    print(mode, [round(p.sum().item(), 3) for p in model.parameters()], round(engine.get_epsilon(1e-5), 2))


train(images, "hooks")
train(images, "functorch")
train(images, "ghost")
train(lambda: (Text(), torch.randint(10, (16, 3))), "hooks")
