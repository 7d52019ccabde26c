"""What goes wrong in a user's Python function, as an `Error` at their own line."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import CodeType, TracebackType

from tilefuse_nb.errors import Error, Location, Source

_OURS = str(Path(__file__).parents[1])
_LIBRARIES = (_OURS, "<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_CALLERS = ("tilefuse_nb", "contextlib", "numpy", "jax", "torch")


def is_users(code: CodeType) -> bool:
    return not code.co_filename.startswith(_LIBRARIES) and "site-packages" not in code.co_filename


def _title(filename: str) -> str:
    """A notebook's cell runs from a temporary file, whose name says nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return " ".join((shell and shell.compile.format_code_name(filename)) or [filename])


def _location(code: CodeType, line: int, byte: int) -> Location:
    text = linecache.getline(code.co_filename, line).rstrip("\n") or " " * byte
    return Location(Source(text, _title(code.co_filename), line), len(text.encode()[:byte].decode(errors="ignore")))


def definition_of(function: object) -> Location | None:
    code = getattr(function, "__code__", None)
    return _location(code, code.co_firstlineno, 0) if code else None


def _place_of(traceback: TracebackType | None) -> Location | None:
    """The innermost call in the user's code. If all of it is installed, the outermost."""
    calls = []
    while traceback:
        calls.append(traceback)
        traceback = traceback.tb_next
    calls = [call for call in calls if call.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _CALLERS]
    for call in [call for call in calls if is_users(call.tb_frame.f_code)][-1:] or calls[:1]:
        code = call.tb_frame.f_code
        line, _, byte, _ = next(islice(code.co_positions(), call.tb_lasti // 2, None))
        return _location(code, line or call.tb_lineno, byte or 0)
    return None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def at_users_line(doing: str, hint: str) -> Iterator[None]:
    """`doing` and `hint` are for an exception that is not ours."""
    try:
        yield
    except Error as error:
        raise Error(error.message, error._location or _place_of(error.__traceback__), error.hint) from None
    except Exception as error:
        cause = first_line(error)
        raise Error(f"{doing}: {type(error).__name__}: {cause}", _place_of(error.__traceback__), hint) from None
