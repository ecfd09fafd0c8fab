import pytest

pytest.importorskip("torch", reason="PyTorch is an optional extra")
pytestmark = pytest.mark.parametrize("target", ["mncore", "wormhole"])


def test_training_follows_eager_pytorch(target):
    pytest.importorskip("sklearn")
    from examples.torch_digits import loss_curves

    ours, eager = zip(*loss_curves(target, steps=8), strict=True)
    assert ours == pytest.approx(eager, rel=1e-4) and ours[-1] < ours[0] - 0.2


@pytest.mark.parametrize("name", ["convolutional_network", "encoder_layer"])
def test_forward_and_backward(target, name):
    from examples import torch_models

    assert torch_models.worst_difference(*getattr(torch_models, name)(), target=target) < 1e-5
