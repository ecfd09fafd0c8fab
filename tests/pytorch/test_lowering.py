"""ATen graphs become the right IR. The IR's interpreter stands in for a chip here; test_models runs on the chips."""

import pytest

import accelc
from accelc.ir.interpreter import interpret

torch = pytest.importorskip("torch", reason="PyTorch is an optional extra")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    def run(kernel, arguments):
        function, returns = kernel.trace(arguments)
        results = interpret(function, *(argument.array for argument in arguments.arrays))
        return [None if number is None else results[number].copy() for number in returns]

    monkeypatch.setattr(accelc.Kernel, "run", run)


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear, self.norm = nn.Embedding(9, 8), nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, ids):
        x = self.norm(F.gelu(self.linear(self.table(ids))))
        a, b = x.chunk(2, -1)
        x = torch.cat([F.silu(a), torch.sigmoid(b) * (ids[..., None] / 3)], -1).flip(1).cumsum(1)
        heads = x.view(2, 5, 2, 4).transpose(1, 2)
        x = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).reshape(2, 5, 8)
        x = F.pad(x, (1, -2)).masked_fill(ids[..., None] == 3, 0.5)[:, 1::2]
        return F.cross_entropy(x.flatten(0, 1), ids[:, :2].flatten() % 7) + x.max(1).values.std() + x.clamp(0, 1).mean()


def convolutions():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1),
        nn.LeakyReLU(),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.Conv2d(3, 2, (1, 2), dilation=2),
        nn.AdaptiveAvgPool2d(1),
    )


@pytest.mark.parametrize(
    "make", [lambda: (Assorted(), torch.randint(0, 9, (2, 5))), lambda: (convolutions(), torch.randn(2, 2, 11, 12))]
)
def test_forward_and_backward(make):
    from examples.torch_models import worst_difference

    assert worst_difference(*make(), target="mncore") < 1e-5


def test_strides_searches_and_norms():
    def function(x, ids):
        pooled = F.adaptive_avg_pool2d(x.to(memory_format=torch.channels_last), 1)
        routed = x.flatten(2).topk(3).values.sum(-1) @ F.one_hot(ids, 4).float()
        return (
            pooled.flatten(1)
            + routed
            + F.normalize(x.unfold(2, 3, 2), dim=-1).amax((2, 3, 4))
            + x.mT.as_strided((4,), (7,))
        )

    x, ids = torch.randn(2, 4, 6, 6, requires_grad=True), torch.tensor([0, 2, 2, 1])
    compiled = torch.compile(function, backend="accelc", options={"target": "mncore"}, fullgraph=True)
    found, expected = ((y, *torch.autograd.grad(y.square().sum(), x)) for y in (compiled(x, ids), function(x, ids)))
    torch.testing.assert_close(found, expected)


def test_a_new_batch_size():
    model = nn.Sequential(nn.Linear(4, 3), nn.Flatten(0))
    compiled = torch.compile(model, backend="accelc", options={"target": "mncore"})
    for batch in (2, 5):
        x = torch.randn(batch, 4)
        torch.testing.assert_close(compiled(x), model(x))


def test_a_missing_operation_is_named():
    compiled = torch.compile(lambda x: x.sort().values, backend="accelc", options={"target": "mncore"})
    with pytest.raises(Exception, match=r"test_lowering.py:\d+: accelc has no aten.sort"):
        compiled(torch.randn(4))
