import pytest

from accelc.backends.mncore.placed import choices


@pytest.fixture
def short_searches(request, monkeypatch):
    """Cuts the search of placed kernels down to the test module's SEARCH_WORK."""
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    monkeypatch.setattr(choices, "BASE_WORK", request.module.SEARCH_WORK)
