import pytest


@pytest.fixture(autouse=True)
def trials_alone(request):
    """The trials must hold up by themselves: they are all that there is without isl."""
    if request.path.parent.name == "checking":
        request.getfixturevalue("no_proofs")
