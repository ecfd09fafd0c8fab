"""Trains an MLP on scikit-learn's digits through `torch.compile`, beside eager PyTorch.

pip install ".[torch]" scikit-learn
python examples/torch_digits.py mncore
"""

import copy
import sys

import torch
from sklearn.datasets import load_digits
from torch import nn


def train(model, loss_of, steps):
    """The loss at each step. The optimiser runs in PyTorch; `loss_of` and its gradient may run on a chip."""
    images, labels = load_digits(return_X_y=True)
    images, labels = torch.tensor(images, dtype=torch.float32) / 16, torch.tensor(labels)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    for step in range(steps):
        batch = slice(step % 14 * 128, step % 14 * 128 + 128)
        optimiser.zero_grad()
        loss = loss_of(model, images[batch], labels[batch])
        loss.backward()
        optimiser.step()
        yield loss.item()


def cross_entropy(model, images, labels):
    return nn.functional.cross_entropy(model(images), labels)


def loss_curves(target, steps):
    """Pairs of losses: on the chip's emulator, and in eager PyTorch."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    compiled = torch.compile(cross_entropy, backend="accelc", options={"target": target}, fullgraph=True)
    return zip(train(copy.deepcopy(model), compiled, steps), train(model, cross_entropy, steps), strict=True)


if __name__ == "__main__":
    print("step   accelc    eager")
    for step, (ours, eager) in enumerate(loss_curves(*sys.argv[1:2] or ["tensix"], steps=40)):
        print(f"{step:4} {ours:8.5f} {eager:8.5f}")
