"""Running the other programs that a build needs."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from tilefuse_nb.errors import Error


def expect_node() -> None:
    for program in ("node", "npm"):
        if not shutil.which(program):
            hint = (
                "Install Node.js 20 or later, as with `apt install npm`, `brew install node` or `conda install nodejs`."
            )
            raise Error(f"building a site needs `{program}`, which is not installed", hint=hint)


def run(purpose: str, program: str, *arguments: str | Path, folder: Path, hint: str = "") -> None:
    command = [shutil.which(program) or program, *arguments]  # on Windows, `npm` is npm.cmd
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).splitlines()[-8:]
        raise Error("\n".join([f"could not {purpose}:", *(line[:300] for line in said)]), hint=hint)
