"""What nbval compares: each output's plain text, without the checker's account of the inputs that it tried."""

from nbval.plugin import IPyNbFile


def pytest_collectstart(collector):
    if isinstance(collector, IPyNbFile):
        collector.skip_compare += ("text/html",)
        collector.sanitize_patterns[r"\n *Tried .*"] = ""
