"""Train a small classifier on scikit-learn's handwritten digits. Only `debug.counters` is not PyTorch."""

import sys
import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import braze as torch
from braze import nn

EPOCHS = 20
BATCH_SIZE = 32
REQUIRED_ACCURACY = 0.95


def train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: torch.Tensor, labels: torch.Tensor
) -> float:
    """One pass in a fresh order, leaving out the last partial batch. Returns the last batch's loss."""
    order = torch.randperm(len(images))
    images, labels = images[order], labels[order]
    for step in range(len(images) // BATCH_SIZE):
        batch = slice(step * BATCH_SIZE, (step + 1) * BATCH_SIZE)
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return float(loss.item())


def main() -> None:
    digits = load_digits()
    # Pixels run from 0 to 16.
    pixels = (digits.data / 16).astype("float32")
    splits = train_test_split(pixels, digits.target, test_size=0.2, stratify=digits.target, random_state=0)
    train_images, test_images, train_labels, test_labels = map(torch.tensor, splits)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    for epoch in range(1, EPOCHS + 1):
        kernels_before = torch.debug.counters().kernels_launched
        start = time.perf_counter()
        loss = train_epoch(model, optimizer, train_images, train_labels)
        seconds = time.perf_counter() - start
        kernels = torch.debug.counters().kernels_launched - kernels_before
        print(f"epoch {epoch:2}  loss {loss:.4f}  {seconds * 1e3:7.1f} ms")

    with torch.no_grad():
        accuracy = (model(test_images).argmax(dim=1) == test_labels).float().mean().item()

    # The figures are the last epoch's, since the first one also compiles the kernels.
    steps = len(train_images) // BATCH_SIZE
    print(f"accuracy: {accuracy:.1%} on {len(test_images)} held-out images")
    print(f"kernels per step: {kernels / steps:.1f}")
    print(f"time per step: {seconds / steps * 1e6:.0f} us")
    if accuracy < REQUIRED_ACCURACY:
        sys.exit(f"accuracy is below {REQUIRED_ACCURACY:.0%}")


if __name__ == "__main__":
    main()
