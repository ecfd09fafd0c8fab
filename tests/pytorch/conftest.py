import pytest


def register_backend():
    """The entry point exists only once the package is installed, so a checkout registers the backend itself."""
    torch = pytest.importorskip("torch", reason="PyTorch is an optional extra")
    from accelc.pytorch import backend

    if "accelc" not in torch.compiler.list_backends():
        torch._dynamo.register_backend(backend, name="accelc")
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def fresh_compiler():
    register_backend()
