"""How many workgroups and threads run a dispatch. IREE says that beside the function, and MLIR in its attributes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import IntArray, Number, Opaque
from tilefuse_nb.ir.dialects.func import NAME, FuncOp
from tilefuse_nb.ir.dialects.gpu import KNOWN_SIZES, LaunchQuery
from tilefuse_nb.ir.fields import Attr
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.types import INDEX

_NUMBER = re.compile(r"\d{1,9}")
_BLOCK = re.compile(r"workgroup_size = \[([^\]]*)\]")


class Launch(Op):
    """An export or a config, which names its function, or a hint within one. Only constant sizes are kept."""

    name = "iree.launch"
    sym_name: Attr[str] = Attr("")
    grid: Attr[IntArray] = Attr(IntArray())
    threads: Attr[IntArray] = Attr(IntArray())


def _along_axes(sizes: Sequence[object]) -> IntArray:
    if not 0 < len(sizes) <= 3 or not all(_NUMBER.fullmatch(str(size)) for size in sizes):
        return IntArray()
    return IntArray(int(str(size)) for size in (*sizes, 1, 1)[:3])


def read_query(cursor: Cursor, op: LaunchQuery) -> None:
    """`hal.interface.workgroup.id[0] upper_bound 8 : index`"""
    axes = cursor.index_list()
    if not (axis := next((name for number, name in enumerate("xyz") if axes == [number]), "")):
        raise Error("expected the axis `[0]`, `[1]` or `[2]`")
    op.dimension = Opaque(f"#gpu<dim {axis}>")
    if cursor.accept("upper_bound"):
        op.upper_bound = Number(cursor.take("NUMBER", "a number").text, INDEX)
    cursor.expect(":")
    op.add_result(cursor.type(), "")
    op.become(next(kind for kind in type(op).__bases__ if issubclass(kind, LaunchQuery)))


def read_hint(cursor: Cursor, op: Launch) -> None:
    cursor.accept("sizes")
    op.grid = _along_axes([constant_value(size) for size in cursor.listed(Cursor.index)])


def read_config(cursor: Cursor, op: Launch) -> None:
    """Or an export. All its clauses but two matter only to the runtime."""
    if cursor.next.type == "WORD":
        cursor.take()
    NAME.read(cursor, op)
    while not cursor.at_end and not _begins_op(cursor.next):
        token = cursor.take()
        if token.text == "workgroup_size" and cursor.accept("="):
            op.threads = _along_axes([size.text for size in cursor.take().parts])
        elif token.type == "OPEN_REGION":
            op.grid = op.grid or _returned_constants(token.parts)
        elif token.type == "OPEN_DICTIONARY":
            for key, *value in (entry.parts for entry in token.parts):
                if key.text == "workgroup_size" and value:
                    op.threads = _along_axes([size.text for size in value[0].parts])


def _begins_op(token: Token) -> bool:
    return token.type in ("RESULTS", "STRING", "ALIAS") or (
        token.type == "WORD" and ("." in token.text or token.text == "module")
    )


def _returned_constants(region: Sequence[Token]) -> IntArray:
    constants = {
        result.text[:-1].rstrip(): number.text
        for (result, name), number in zip(pairwise(region), region[2:])
        if name.text == "arith.constant"
    }
    start = max((number for number, token in enumerate(region) if token.type == "WORD"), default=0)
    returned = [constants.get(token.text) for token in region[start:] if token.type == "VALUE"]
    return _along_axes(returned) if len(returned) == 3 else IntArray()


def state_sizes(function: FuncOp, launches: Sequence[Launch], has_run_time_sizes: bool) -> None:
    """Only those that the function's ids need."""
    own = [op for op in launches if op.sym_name == function.sym_name]
    hints = [op.grid for op in launches if function.encloses(op)]
    grids = [IntArray(map(max, zip(*hints)))] if hints else [op.grid for op in own]
    planned = _BLOCK.search(str(function.attributes.get("translation_info")))
    blocks = [op.threads for op in own]
    if planned and KNOWN_SIZES["thread"] not in function.attributes:
        blocks.insert(0, _along_axes(planned[1].replace(",", " ").split()))
    for query in function.find(LaunchQuery):
        if known := [sizes for sizes in (grids if query.level == "block" else blocks) if sizes]:
            function.attributes[KNOWN_SIZES[query.level]] = Opaque(f"array<i32: {', '.join(map(str, known[-1]))}>")
        elif query.level == "block" and has_run_time_sizes:
            query.upper_bound = None  # it is the device's limit, and would be taken for the count
