"""Ignite and skorch each train a classifier, and torchinfo summarises it."""

import skorch
import torch
import torchinfo
from ignite import engine, metrics
from torch import nn

torch.manual_seed(0)
x = torch.randn(64, 8)
y = (x.sum(1) > 0).long()
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 16, shuffle=True)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), 0.02)
engine.create_supervised_trainer(model, optimizer, nn.CrossEntropyLoss()).run(loader, max_epochs=2)
print(engine.create_supervised_evaluator(model, {"accuracy": metrics.Accuracy()}).run(loader).metrics)
net = skorch.NeuralNetClassifier(model, criterion=nn.CrossEntropyLoss, max_epochs=2, verbose=0)
print(round(net.fit(x.numpy(), y.numpy()).history[-1, "train_loss"], 3), net.score(x.numpy(), y.numpy()))
summary = torchinfo.summary(model, (4, 8), verbose=0)
print(summary.total_params, summary.total_mult_adds)
