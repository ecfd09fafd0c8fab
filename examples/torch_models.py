"""A convolutional network and a transformer encoder layer, forward and backward, beside eager PyTorch.

pip install ".[torch]"
python examples/torch_models.py mncore
"""

import sys

import torch
from torch import nn


def convolutional_network():
    layers = [nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 8, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10)), torch.randn(4, 1, 8, 8)


def encoder_layer():
    return nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True), torch.randn(2, 16, 32)


def worst_difference(model, x, **options):
    """Over the output and every gradient, relative to the largest of their values."""
    results, seed = [], torch.randn_like(model(x))
    for run in (torch.compile(model, backend="accelc", options=options, fullgraph=True), model):
        y = run(x)
        results.append(torch.cat([t.flatten() for t in (y, *torch.autograd.grad(y, list(model.parameters()), seed))]))
    ours, eager = results
    return ((ours - eager).abs().max() / eager.abs().max()).item()


if __name__ == "__main__":
    target = sys.argv[1] if sys.argv[1:] else "tensix"
    for make in (convolutional_network, encoder_layer):
        torch.manual_seed(0)
        print(f"{make.__name__} on {target}: within {worst_difference(*make(), target=target):.1e} of eager PyTorch")
