import pytest

from tilefuse_nb import limits


@pytest.fixture(autouse=True)
def trials_alone(request, monkeypatch):
    """The trials must hold up by themselves: they are all that there is without isl."""
    if request.path.parent.name == "checking":
        monkeypatch.setattr(limits, "PROOF_SECONDS", 0)
