"""A two-layer Module trained sample by sample with SGD on probability targets."""

import torch
from torch import nn

torch.manual_seed(13)


class Classifier(nn.Module):
    def __init__(self, features, width, classes):
        super().__init__()
        self.hidden = nn.Linear(features, width)
        self.gate = nn.ReLU()
        self.head = nn.Linear(width, classes)

    def forward(self, batch):
        return self.head(self.gate(self.hidden(batch)))


net = Classifier(5, 10, 2)
print(net)
print([(name, tuple(p.shape)) for name, p in net.named_parameters()])
print(net.head.bias, type(net.head.bias).__name__, net.head.bias.grad)

# One unbatched sample; float targets are per-class weights and need not sum to 1.
criterion = nn.CrossEntropyLoss()
logits = net(torch.ones(5))
loss = criterion(logits, torch.ones(2))
print(logits, loss)
loss.backward()
print(net.hidden.weight.grad)

net = Classifier(5, 10, 2)
optimizer = torch.optim.SGD(net.parameters())
print(optimizer.param_groups[0]["lr"], net.train() is net, net.training)
inputs = torch.randint(0, 2, (10, 5), dtype=torch.float32)
targets = torch.randint(0, 2, (10, 2), dtype=torch.float32)
for position, (sample, target) in enumerate(zip(inputs, targets), start=1):
    loss = criterion(net(sample), target)
    print(f"sample {position:>2} of {len(inputs)}: {loss:<+5.2f}")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(net.head.bias, net.head.bias.grad)

# Whole batches: one-hot probabilities and class indices give the same loss.
classes = inputs[:, 0].long()
probabilities = nn.functional.one_hot(classes, 2).float()
print(criterion(net(inputs), probabilities), criterion(net(inputs), classes))
optimizer = torch.optim.SGD(net.parameters(), lr=0.3)
for step in range(41):
    optimizer.zero_grad()
    loss = criterion(net(inputs), 0.9 * probabilities + 0.05)
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step}: {loss.item():.4f}")
net.eval()
with torch.no_grad():
    print(net.training, net(inputs).argmax(dim=1), classes)
