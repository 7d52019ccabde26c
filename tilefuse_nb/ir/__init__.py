"""MLIR as data: reading, verifying and printing. Internal, like every module below the package itself."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, Note, Source
from tilefuse_nb.ir import iree
from tilefuse_nb.ir.context import Context
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.func import ModuleOp
from tilefuse_nb.ir.nodes import Block
from tilefuse_nb.ir.text import script_spellings
from tilefuse_nb.ir.text.beginner_hints import READ_THE_FILE, explain_mistake
from tilefuse_nb.ir.text.brackets import Unbalanced, find_repair
from tilefuse_nb.ir.text.branches import BRANCHES, raise_branches
from tilefuse_nb.ir.text.captured import as_printed
from tilefuse_nb.ir.text.cursor import Cursor, Names
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.op_names import refuse_unknown_op_before
from tilefuse_nb.ir.text.reader import read_ops
from tilefuse_nb.ir.text.spellings import SPELLINGS
from tilefuse_nb.ir.text.syntax import parse_pieces
from tilefuse_nb.ir.types import Type
from tilefuse_nb.ir.verifier import verify


def _built_in() -> Context:
    return Context(OPS | SPELLINGS | script_spellings.SCRIPT_SPELLINGS, iree.WRAPPERS | BRANCHES, iree.ADVICE)


_context = ContextVar("context", default=_built_in())  # noqa: B039  (a session's definitions add up in the default one)


def current_context() -> Context:
    return _context.get()


@contextmanager
def new_context() -> Iterator[Context]:
    """What is defined within it ends with it."""
    token = _context.set(_built_in())
    try:
        yield current_context()
    finally:
        _context.reset(token)


def source(text: str, name: str, first_line: int = 1) -> Source:
    """The text without what editors and terminals add: a byte order mark, other systems' line ends, colours."""
    if not isinstance(text, str):
        raise Error(f"MLIR is given as a str, not as a {type(text).__name__}", hint=READ_THE_FILE)
    if len(text) > limits.TEXT_CHARACTERS:
        raise Error(f"{name} is longer than the limit of {limits.TEXT_CHARACTERS:,} characters")
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return Source(as_printed(text), name, first_line)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building IR makes no garbage, and looking for it would take longer than the work."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _pieces(text: Source, in_script: bool) -> list[Token]:
    try:
        return parse_pieces(iree.with_packed_bools(iree.without_assumptions(text)), current_context())
    except Error as error:
        refuse_unknown_op_before(current_context(), error._location.offset if error._location else 0, text, in_script)
        raise


def read_module(
    text: Source,
    handles: Mapping[str, Type] | None = None,
    notes: list[Note] | None = None,
    example_of: Callable[[str], str] = lambda name: "",
) -> ModuleOp:
    """All the text's ops, verified, in one module. With `handles` it is a script that may use those names.

    What the user should know of how it was read is added to `notes`. A syntax error shows `example_of` its op.
    """

    def is_valid(other: str) -> bool:
        try:
            _read(text._replace(text=other), handles, [], example_of)
        except Error:
            return False
        return True

    try:
        return _read(text, handles, [] if notes is None else notes, example_of)
    except Unbalanced as error:
        find_repair(current_context(), error, is_valid)
        raise


def _read(
    text: Source, handles: Mapping[str, Type] | None, notes: list[Note], example_of: Callable[[str], str]
) -> ModuleOp:
    with collector_paused():
        names = Names(text, current_context(), example_of)
        block = Block((type, name) for name, type in (handles or {}).items())
        names.in_script = handles is not None
        names.values = {argument.name: argument for argument in block.arguments}
        module = ModuleOp(regions=[block])
        try:
            read_ops(Cursor(_pieces(text, names.in_script), names), block)
            if "^" in text.text:
                raise_branches(module)
            notes += iree.unwrap(module)
            script_spellings.settle_script(module)
            verify(module)
        except Error as error:
            explain_mistake(error, names.values)
            raise
        return module
