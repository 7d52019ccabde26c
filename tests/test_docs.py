"""Every Python example in the manual runs, and every link in it leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import require

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for folder in (".", "docs", "notebooks") for page in (ROOT / folder).glob("*.md"))
# In a process of its own, since a page may define transforms, and start workers that must find them.
RUN_CELLS = """
import re, sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
cells = re.findall(r"(?ms)^```python\\n(.*?)^```", sys.stdin.read())
shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
sys.exit(not all(shell.run_cell(cell).success for cell in cells))
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in text_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if re.search(r'"cpu"|cuda-sim|%tiletime', text_of(page)):
        require("c++")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    command = [sys.executable, "-X", "utf8", "-c", RUN_CELLS]
    done = subprocess.run(command, input=text_of(page), cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", text_of(page))
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
