"""Running in a browser tab, on Pyodide, which has no compiler, no threads and no other processes."""

from __future__ import annotations

import os
import sys
from typing import Any

from tilefuse_nb.errors import Unavailable

IS_TAB = sys.platform == "emscripten"


def expect_computer(what: str, need: str) -> None:
    if IS_TAB:
        raise Unavailable(
            f"{what} needs {need}, which a browser tab lacks", hint="Run it on Colab, or on your computer."
        )


def settle_in() -> None:
    """Once, as the package is imported."""
    from tilefuse_nb.tab.packages import FetchOnImport

    sys.meta_path.append(FetchOnImport())
    if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        from tilefuse_nb.tab.signals import listen_for_stop

        shell.set_custom_exc((Unavailable,), _say_and_go_on)
        shell.Completer.use_jedi = False  # its first answer would hold up the kernel for 15 seconds
        # The notebook's folder keeps no time of change, by which Python would see a new module.
        shell.events.register("pre_run_cell", lambda _info: sys.path_importer_cache.pop(os.getcwd(), None))
        listen_for_stop(shell)


def _say_and_go_on(_shell: Any, _type: type, error: Unavailable, *_: object, **__: object) -> None:
    print(f"Skipped: {error.message}. {error.hint}")
