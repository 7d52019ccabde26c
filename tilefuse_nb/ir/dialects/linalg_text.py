"""The text of linalg's structured ops."""

from __future__ import annotations

from tilefuse_nb.errors import count
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.nodes import Block, Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, Format, Part, unwritten
from tilefuse_nb.ir.text.op_names import unknown_op
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_argument, read_block, take_region
from tilefuse_nb.ir.verifier import invalid

_OPERANDS = "<ins(%ins* : type:ins)> outs(%outs* : type:outs)"
_TRAITS = ("indexing_maps", "iterator_types", "doc", "library_call")


def _read_traits(cursor: Cursor, op: Op) -> None:
    at, traits = cursor.next, cursor.attribute() if cursor.next.type != "WORD" else None
    if not isinstance(traits, dict):
        raise cursor.expected("`{indexing_maps = […], iterator_types = […]}`", at)
    op.attributes.update(traits)


def _read_extra_attributes(cursor: Cursor, op: Op) -> None:
    if cursor.accept("attrs"):
        cursor.expect("=")
        op.attributes.update(cursor.dictionary())


def _write_traits(printer: Printer, op: Op) -> str:
    return printer.attribute({name: op.attributes[name] for name in _TRAITS if name in op.attributes})


def _write_extra_attributes(printer: Printer, op: Op) -> str:
    text = printer.other_attributes(op)
    return text and f"attrs = {text}"


def _read_short_body(cursor: Cursor, op: Op) -> None:
    """`{ arith.addf }`. The operands are not known yet, so the op waits in a region with no arguments."""
    if cursor.next.text != "{":
        return
    inner = cursor.inside(take_region(cursor))
    name, attributes = inner.take("WORD", "an op's name").text, inner.dictionary()
    if not inner.at_end:
        raise inner.expected("`}`")
    if not name.startswith(("arith.", "math.", "complex.", "func.call", "affine.apply", "linalg.index")):
        raise invalid(op, f"cannot apply `{name}`", "Name an op of arith or math, as in `{ arith.addf }`.")
    if not (kind := cursor.names.context.op_named(name, in_script=False)):
        raise unknown_op(cursor.names.context, name, False, cursor.location(inner.pieces[0]))
    op.add_region(Block())
    op.body.insert(kind(attributes=attributes, location=op.location))


def _read_body(cursor: Cursor, op: LinalgOp) -> None:
    if not op.regions:
        read_block(cursor, op, cursor.listed(read_argument))
        return
    body, scalar, inputs = op.body, op.body.terminator, len(op.ins)
    for n, value in enumerate(op.operands):
        body.add_argument(value.type.element, "in" if n < inputs else "out")
    operands = (body.arguments[inputs:] if op.name == "linalg.reduce" else []) + body.arguments[:inputs]
    group, arity = next(iter(scalar.arities.items()), ("", ""))
    if not body.arguments or (not arity and len(operands) != bool(group)):
        raise invalid(op, f"cannot apply `{scalar.name}` to {count(len(operands), 'operand')}")
    if group:
        scalar.set(group, operands)
    body.insert(LinalgYieldOp(yielded=[scalar.add_result(body.arguments[-1].type, "")], location=op.location))


def _write_body(printer: Printer, op: Op) -> str:
    return f"({printer.arguments(op.body.arguments)}) {printer.block(op.body)}"


def _add_results(cursor: Cursor, op: LinalgOp) -> None:
    for out in op.outs:
        if not out.type.is_memref:
            op.add_result(out.type, "")


def _read_kind(cursor: Cursor, op: Op) -> None:
    if cursor.accept("<"):  # the spelling after MLIR 22
        op.attributes["kind"] = Opaque(f"#linalg.elementwise_kind<{cursor.take('WORD', 'a kind, such as `add`').text}>")
        cursor.expect(">")
    else:
        cursor.expect("kind")
        cursor.expect("=")
        op.attributes["kind"] = cursor.attribute()


_MAPS = "<indexing_maps = $indexing_maps>"
_MORE_ATTRIBUTES = unwritten(lambda cursor, op: op.attributes.update(cursor.dictionary()))
_RESULTS_OF_OUTS, _SHORT_BODY = unwritten(_add_results), unwritten(_read_short_body)
_BODY_PARTS = (_SHORT_BODY, _MORE_ATTRIBUTES, Part(_read_body, _write_body), _RESULTS_OF_OUTS)
_KIND = Part(_read_kind, lambda printer, op: f"kind={op.attributes['kind']}", ("kind",))

NAMED = Format(f"{_MAPS} attributes {_OPERANDS} {{}} {{}}", _MORE_ATTRIBUTES, ARROW)
ELEMENTWISE = Format(f"{{}} {_MAPS} attributes {_OPERANDS} {{}} {{}}", _KIND, _MORE_ATTRIBUTES, ARROW)
MAP = Format(f"{{}} {{}} {_OPERANDS} attributes {{}}{{}}", *_BODY_PARTS)
REDUCE = Format(f"{{}} {{}} {_OPERANDS} dimensions = $dimensions[] attributes {{}}{{}}", *_BODY_PARTS)
GENERIC = Format(
    f"{{}} {_OPERANDS} {{}} region {{}}",
    Part(_read_traits, _write_traits, _TRAITS),
    Part(_read_extra_attributes, _write_extra_attributes),
    ARROW,
)
TRANSPOSE, BROADCAST = (
    Format(f"{{}} {_OPERANDS} {name} = ${name}[] attributes{{}}", _MORE_ATTRIBUTES, _RESULTS_OF_OUTS)
    for name in ("permutation", "dimensions")
)
