"""What nbval compares: each output's plain text, without the checker's account of the inputs that it tried."""

import pytest
from nbval.plugin import IPyNbFile


def pytest_collectstart(collector):
    if isinstance(collector, IPyNbFile):
        collector.skip_compare += ("text/html",)
        collector.sanitize_patterns[r"\n *(Tried|No proof for) .*"] = ""


def pytest_collection_modifyitems(items):
    """These two spend most of their time on trials and on timing."""
    for item in items:
        if item.path.name.startswith(("14-", "18-")):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    """Kernels start here. On a slow machine, a progress bar would be one more output."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TQDM_DISABLE", "1")
        yield
