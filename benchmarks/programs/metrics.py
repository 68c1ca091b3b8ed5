"""An evaluation loop's metrics: a confusion matrix, top-k accuracy, calibration and areas under curves."""

import random

import torch

random.seed(0)
torch.manual_seed(0)
for epoch in range(8):
    confusion, hits, seen, kept = torch.zeros(20, 20, dtype=torch.long), 0, 0, []
    for _ in range(400):
        labels = torch.randint(20, (random.randint(30, 130),))
        scores = (torch.randn(len(labels), 20) + 2 * torch.nn.functional.one_hot(labels, 20)).softmax(1)
        valid = labels != 19
        scores, labels = scores[valid], labels[valid]
        confusion += torch.bincount(labels * 20 + scores.argmax(1), minlength=400).view(20, 20)
        hits += (scores.topk(3).indices == labels[:, None]).any(1).sum().item()
        seen += labels.numel()
        kept.append((scores, labels))
    scores, labels = (torch.cat(part) for part in zip(*kept))
    areas = []
    for label in range(19):
        truth = (labels == label)[scores[:, label].argsort(descending=True)].float()
        areas.append(
            torch.trapezoid(truth.cumsum(0) / truth.sum(), (1 - truth).cumsum(0) / (1 - truth).sum())
        )
    confidence, guess = scores.max(1)
    gap = 0.0
    for low in torch.linspace(0, 0.9, 10):
        inside = (confidence > low) & (confidence <= low + 0.1)
        if inside.any():
            gap += abs((guess == labels)[inside].float().mean() - confidence[inside].mean()) * inside.sum()
    recall = confusion.diag() / confusion.sum(1).clamp(min=1)
    if epoch < 3:
        print(f"{hits / seen:.3f} {recall.mean():.3f} {torch.stack(areas).mean():.3f} {gap / seen:.3f}")
