"""Pieces to ops: names are resolved here, and each op's format does the rest."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.cursor import Cursor
from tilefuse_nb.ir.kinds import KINDS, RENAMED, OpKind, invalid, verify_form
from tilefuse_nb.ir.lexer import Token
from tilefuse_nb.ir.nodes import Block, Mixed, Op, Value
from tilefuse_nb.ir.types import Type

Argument = tuple[Token, Type]
UNTYPED = Type("!untyped")  # a handle in a script that leaves its types out
SCRIPT_PREFIXES = tuple(
    f"transform.{family}"
    for family in ("", "structured.", "loop.", "test.", "structured.gpu.", "debug.", "apply_patterns.")
)
_DYNAMIC = -(2**63)  # in the generic form, marks the place of an operand in a list of integers
_SUPPORTED = "Supported: linalg and tensor ops on tensors, with func, arith, math, affine index ops and scf."


def read_argument(cursor: Cursor) -> Argument:
    name = cursor.take("VALUE", "an argument, such as `%x: f32`")
    if cursor.names.in_script and cursor.next.text != ":":
        return name, UNTYPED
    cursor.expect(":")
    return name, cursor.type()


def read_block(cursor: Cursor, op: Op, arguments: Sequence[Argument] | None = None) -> Block:
    """Read a region of `op`. Its arguments are the given ones, or else those after its label."""
    if cursor.next.type == "OPEN_DICTIONARY" and all(len(entry.parts) == 1 for entry in cursor.next.parts):
        opening = cursor.take()  # `{}` and `{ return }` look like attributes
        words = [entry.parts[0] for entry in opening.parts]
        group = Token("OPEN_REGION", "{", opening.start_pos, [*words, Token("CLOSE_BRACE", "}", opening.start_pos)])
    else:
        group = cursor.take("OPEN_REGION", "a region in `{…}`")
    inner, kind, names = cursor.inside(group), KINDS[op.name], cursor.names
    if arguments is None and inner.next.type == "LABEL":
        inner.take()
        arguments = inner.listed(read_argument) if inner.next.text == "(" else []
        inner.expect(":")

    outer, was_in_script = names.values, names.in_script
    names.in_script = was_in_script or op.name.startswith("transform.")
    if kind.is_isolated:
        names.values = {}
    elif names.in_script:
        names.values = dict(outer)  # a script may define a name again
    visible = len(names.values)
    block = Block((type, name.text[1:]) for name, type in arguments or ())
    op.add_region(block)
    for (name, _), value in zip(arguments or (), block.arguments):
        _define(inner, value, name)
    read_ops(inner, block)
    while len(names.values) > visible:
        names.values.popitem()
    names.values, names.in_script = outer, was_in_script

    if kind.implicit_terminator and (not block.last or block.last.name != kind.terminators[0]):
        block.insert(Op(kind.terminators[0], {"values": []}, location=op.location))
    return block


def read_ops(cursor: Cursor, block: Block) -> None:
    while not cursor.at_end:
        if cursor.next.type == "ALIAS":
            cursor.alias()
        elif cursor.next.type == "LABEL":
            raise Error("a region with several blocks is not supported", cursor.location(), "Use scf.if and scf.for.")
        else:
            _read_op(cursor, block)


def _read_op(cursor: Cursor, block: Block) -> None:
    first = cursor.next
    results = _result_names(cursor.take().text) if first.type == "RESULTS" else []
    name = cursor.next
    if name.type not in ("WORD", "STRING"):
        error = cursor.expected("an op, such as `%sum = arith.addf %a, %b : f32`")
        error.hint = f"The {block.last.name} before it ended here." if block.last else ""
        raise error
    kind = _kind_named(cursor, cursor.take())
    op = Op(kind.name, location=cursor.location(name))
    op.groups = {group: [] for group, _ in kind.groups}
    block.insert(op)
    try:
        if name.type == "STRING":
            _read_generic(cursor, op, kind)
        else:
            _read_custom(cursor, op, kind)
        if op.name.startswith("transform.") and all(result.type == UNTYPED for result in op.results):
            op.results = [Value(UNTYPED, "", op) for _ in results]
        if results and len(results) != len(op.results):
            message = f"has {count(len(op.results), 'result')} here, but {count(len(results), 'name')} for them"
            raise invalid(op, message, "Give each result one name, or one name to all, as in `%r:2`.")
        for value, result in zip(op.results, results):
            value.name = result
            _define(cursor, value, first)
        if kind.normalize:
            kind.normalize(op)
    except Error as error:
        error._place(op.location)
        raise


def _result_names(text: str) -> list[str]:
    if ":" not in text and "," not in text:
        return [text[1:-1].rstrip()]
    groups = re.findall(r"%([^\s:,=]+)(?:\s*:\s*(\d+))?", text)
    return [f"{name}#{n}" if int(size or 1) > 1 else name for name, size in groups for n in range(int(size or 1))]


def _define(cursor: Cursor, value: Value, at: Token) -> None:
    known, name = cursor.names.values, value.name
    if cursor.names.in_script:
        known.pop(name.removesuffix("#0"), None)
    elif name in known or f"{name}#0" in known or name.removesuffix("#0") in known:
        raise Error(f"%{name.partition('#')[0]} is defined twice", cursor.location(at), "Give this one another name.")
    known[name] = value


def _kind_named(cursor: Cursor, token: Token) -> OpKind:
    name = token.text.strip('"')
    if name in KINDS:
        return KINDS[name]
    for prefix in ("", *SCRIPT_PREFIXES) if cursor.names.in_script else ("", "func.", "builtin."):
        if kind := KINDS.get(RENAMED.get(prefix + name, prefix + name)):
            return kind
    if name == "module":
        return KINDS["builtin.module"]
    at, dialect = cursor.location(token), name.partition(".")[0]
    if cursor.names.in_script or dialect == "transform":
        known = [other for other in KINDS if other.startswith("transform.")]
        short = {other.removeprefix(prefix) for other in known for prefix in SCRIPT_PREFIXES}
        hint = did_you_mean(name, known if dialect == "transform" else short)
        raise Error(f"the transform op `{name}` is not supported", at, f"{hint} docs/transforms.md lists them.".strip())
    if dialect in ("memref", "vector"):
        hint = f"Paste the IR from before bufferization and vectorization. {_SUPPORTED}"
        raise Error(f"`{name}` is not supported: it works on {dialect}s", at, hint)
    hint = did_you_mean(name, [*(other for other in KINDS if not other.startswith("transform.")), "return", "module"])
    if "." in name and not any(other.startswith(dialect + ".") for other in KINDS):
        raise Error(
            f"`{name}` is not supported: we do not read the {dialect} dialect", at, f"{hint} {_SUPPORTED}".strip()
        )
    raise Error(f"`{name}` is not an op that we know", at, hint or _SUPPORTED)


def _read_custom(cursor: Cursor, op: Op, kind: OpKind) -> None:
    start, failure = cursor.position, None
    for format in (kind.format, *kind.older_formats):
        try:
            format.whole.read(cursor, op)
            return
        except Error as error:
            failure = failure or error
        if kind.older_formats:
            cursor.position, cursor.next = start, cursor.pieces[start]
            op.attributes.clear()
            op.results.clear()
            for group in op.groups:
                op.set(group, [])
    assert failure
    raise failure


def _read_generic(cursor: Cursor, op: Op, kind: OpKind) -> None:
    """`"name"(operands) <{properties}> (regions) {attributes} : signature`"""
    operands = cursor.parenthesized(Cursor.values)
    if cursor.accept("<"):
        op.attributes.update(cursor.dictionary())
        cursor.expect(">")
    if cursor.next.text == "(":
        cursor.listed(lambda inner: read_block(inner, op))
    op.attributes.update(cursor.dictionary())
    cursor.expect(":")
    at, signature = cursor.next, cursor.function_type()
    cursor.check_types(operands, signature.inputs, at)
    for type in signature.results:
        op.add_result(type, "")
    for (group, arity), size in zip(kind.groups, _group_sizes(op, kind, len(operands))):
        taken, operands = operands[:size], operands[size:]
        op.set(group, _with_integers(op, group, taken) if arity == "#" else taken)
    if len(op.regions) < bool(kind.terminators) and not kind.normalize:
        raise invalid(op, "needs a region")
    if not kind.normalize:
        verify_form(op)


def _group_sizes(op: Op, kind: OpKind, operands: int) -> list[int]:
    written = op.attributes.pop("operandSegmentSizes", None) or op.attributes.pop("operand_segment_sizes", None)
    if written:
        text = written.text.rpartition(":")[2] if str(written).startswith("array<i32") else getattr(written, "text", "")
        sizes = [int(size) for size in re.findall(r"\d{1,9}", text)]
    else:
        open_groups = [group for group, arity in kind.groups if arity]
        share = (operands - len(kind.groups) + len(open_groups)) // max(len(open_groups), 1)
        sizes = [share if arity else 1 for _, arity in kind.groups]
        if op.name == "linalg.map":
            sizes = [operands - 1, 1]
    allowed = all(
        size == 1 or (size == 0 and arity) or (size > 1 and arity in ("*", "#"))
        for (_, arity), size in zip(kind.groups, sizes)
    )
    if not allowed or sum(sizes) != operands or len(sizes) != len(kind.groups):
        raise invalid(op, f"cannot take {count(operands, 'operand')}", f"Its operands are: {kind.operands or 'none'}.")
    return sizes


def _with_integers(op: Op, group: str, values: list[Value]) -> list[Mixed]:
    key = {"lower": "staticLowerBound", "upper": "staticUpperBound", "step": "staticStep"}.get(group, f"static_{group}")
    integers = op.attributes.pop(key, IntArray())
    if not isinstance(integers, IntArray) or integers.count(_DYNAMIC) != len(values):
        raise invalid(op, f"needs `{key}`, an array<i64> with a marker for each of its {count(len(values), 'operand')}")
    remaining = iter(values)
    return [next(remaining) if integer == _DYNAMIC else integer for integer in integers]
