"""What nbval compares: each output's plain text, without the checker's account of the inputs that it tried."""

import os

from nbval.plugin import IPyNbFile

os.environ["TQDM_DISABLE"] = "1"  # on a slow machine, a progress bar would be one more output


def pytest_collectstart(collector):
    if isinstance(collector, IPyNbFile):
        collector.skip_compare += ("text/html",)
        collector.sanitize_patterns[r"\n *Tried .*"] = ""
