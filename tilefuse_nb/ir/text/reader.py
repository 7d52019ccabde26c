"""Pieces to ops: names are resolved here, and each op's format does the rest."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Sequence

from tilefuse_nb.errors import Error, Location, count
from tilefuse_nb.ir.attributes import UNIT, Dense, IntArray, Opaque
from tilefuse_nb.ir.context import Spelling
from tilefuse_nb.ir.fields import Attr
from tilefuse_nb.ir.interfaces import Terminator
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.op_names import refuse_unsupported_types, unknown_op
from tilefuse_nb.ir.types import OpaqueType, Type
from tilefuse_nb.ir.verifier import invalid, verify_attribute_kinds, verify_form, verify_regions

Argument = tuple[Token, Type]
UNTYPED: Type = OpaqueType("!untyped")  # a handle in a script that leaves its types out
_RESULTS = 1_000  # of one op; in a script without types nothing else bounds the `n` of `%handles:n`
_DYNAMIC = -(2**63)  # in the generic form, marks the place of an operand in a list of integers
_INTEGER_LISTS = {"lower": "staticLowerBound", "upper": "staticUpperBound", "step": "staticStep"}
ELIDED_CONSTANT = "arith.constant"  # among the wrappers: one whose elements were left out


class LabelOp(Op):
    """It begins another block, whose arguments are its results. branches.py removes it."""

    name = "cf.label"
    label: Attr[str]


def several_blocks(at: Location | None) -> Error:
    hint = "Use scf.if and scf.for. Branches are read only in the shapes that --convert-scf-to-cf makes of those."
    return Error("a region with several blocks is not supported", at, hint)


def read_argument(cursor: Cursor) -> Argument:
    name = cursor.take("VALUE", "an argument, such as `%x: f32`")
    if cursor.names.in_script and cursor.next.text != ":":
        return name, UNTYPED
    cursor.expect(":")
    return name, cursor.type()


def read_block(cursor: Cursor, op: Op, arguments: Sequence[Argument] | None = None) -> Block:
    """Read a region of `op`. Its arguments are the given ones, or else those after its label."""
    block = read_region(cursor, op, arguments)
    if op.has_implicit_terminator and (terminator := op.terminators[0]) and not isinstance(block.last, terminator):
        regions = [Block() for end in terminator.terminators if not end]
        block.insert(terminator(regions=regions, location=op.location))
    return block


def take_region(cursor: Cursor) -> Token:
    if cursor.next.type != "OPEN_DICTIONARY" or any(len(entry.parts) > 1 for entry in cursor.next.parts):
        return cursor.take("OPEN_REGION", "a region in `{…}`")
    opening = cursor.take()  # `{}` and `{ return }` look like attributes
    words = [entry.parts[0] for entry in opening.parts]
    end = words[-1].start_pos + len(words[-1].text) if words else opening.start_pos
    return Token("OPEN_REGION", "{", opening.start_pos, [*words, Token("CLOSE_BRACE", "}", end)])


def read_region(cursor: Cursor, op: Op, arguments: Sequence[Argument] | None = None) -> Block:
    inner, names = cursor.inside(take_region(cursor)), cursor.names
    if arguments is None and inner.next.type == "LABEL":
        inner.take()
        arguments = inner.listed(read_argument) if inner.next.text == "(" else []
        inner.expect(":")
    block = Block((type, name.text[1:]) for name, type in arguments or ())
    op.add_region(block)

    outer, was_in_script = names.values, names.in_script
    names.in_script = was_in_script or op.name.startswith("transform.")
    if op.is_isolated:
        names.values = {}
    elif names.in_script:
        names.values = ChainMap({}, outer)  # a script may define a name again
    visible = len(outer) if names.values is outer else None
    for (name, _), value in zip(arguments or (), block.arguments):
        if "#" in name.text:
            raise inner.expected("a name without `#`", name)
        _define(inner, value, name)
    read_ops(inner, block)
    while visible is not None and len(outer) > visible:
        outer.popitem()
    names.values, names.in_script = outer, was_in_script
    return block


def read_ops(cursor: Cursor, block: Block) -> None:
    while not cursor.at_end:
        if cursor.next.type == "ALIAS":
            cursor.alias()
        elif cursor.next.type == "LABEL":
            _read_label(cursor, block)
        else:
            _read_op(cursor, block)


def _read_label(cursor: Cursor, block: Block) -> None:
    if cursor.names.in_script or not block.last:
        raise several_blocks(cursor.location())
    label = block.insert(LabelOp(location=cursor.location(), label=cursor.take().text))
    for name, type in cursor.listed(read_argument) if cursor.next.text == "(" else ():
        _define(cursor, label.add_result(type, name.text[1:]), name)
    cursor.expect(":")


def _read_op(cursor: Cursor, block: Block) -> None:
    first = cursor.next
    results = _result_names(cursor.take(), cursor) if first.type == "RESULTS" else []
    name = cursor.next
    if name.type not in ("WORD", "STRING") and name.text.partition(".")[0] not in cursor.names.context.advice:
        if name.type == "VALUE" and cursor.names.layout.begins_line(name):
            cursor.separated(_read_name)
            raise cursor.expected("an op after `=`" if cursor.accept("=") else "`=` and an op after the results")
        error = cursor.expected("an op, such as `%sum = arith.addf %a, %b : f32`")
        error.hint = f"The {block.last.name} before it ended here." if block.last else ""
        raise error
    at = cursor.location(cursor.take())
    try:
        kind = _kind_of(name, cursor)
    except Error:
        if "." not in name.text:
            _refuse_bare_results(cursor, first, name, may_be_indented=False)
        raise
    op = block.insert(kind(location=at))
    try:
        if name.type == "STRING":
            _read_generic(cursor, op)
        else:
            _read_custom(cursor, op)
        if op.name.startswith("transform."):
            _refuse_leftovers(cursor, op)
        if cursor.names.has_unsupported_types and op.name in cursor.names.context.ops:
            refuse_unsupported_types(op)
        _name_results(cursor, op, results, first)
        op.normalize()
    except Error as error:
        if not op.regions:
            _refuse_bare_results(cursor, first, name, may_be_indented=True)
        if (
            not op.regions and op.operands and op.name in cursor.names.context.ops
        ):  # such a type may be why its text differs
            refuse_unsupported_types(op)
        if not error.hint and not op.regions and error.message.startswith("expected"):
            error.hint = _how_to_write(op, error.message, cursor.names.example_of(op.name))
        error._place(at)
        raise


def _read_name(cursor: Cursor) -> Token:
    return cursor.take("VALUE", "a name, such as `%x`")


def _how_to_write(op: Op, message: str, example: str) -> str:
    if example:
        return "For example:\n  " + example.replace("\n", "\n  ")
    if op.operands and message.startswith(("expected `:`, found the end", "expected a type")):
        types = ", ".join(f"{value} is {value.type}" for value in list(dict.fromkeys(op.operands))[:3])
        return f"An op spells out its types: {types}."
    return ""


def _refuse_bare_results(cursor: Cursor, results: Token, name: Token, may_be_indented: bool) -> None:
    """An op failed. If a line ends among its results, then what was taken for the op is the next line's."""
    layout = cursor.names.layout
    if layout.on_one_line(results.start_pos, name.start_pos):
        return
    if not (may_be_indented and layout.indent(name.start_pos) > layout.indent(results.start_pos)):
        end = layout.end_before(layout.text.index("\n", results.start_pos))
        wanted = {"=": "an op after `=`", ",": "a name after `,`"}.get(layout.text[end - 1], "`=`")
        raise Error(f"expected {wanted}, found the end of the line", layout.at(end)) from None


def is_elided(cursor: Cursor) -> bool:
    """Whether a constant comes next whose elements were left out of the text."""
    keyword, _, name = cursor.next.text[:200].partition("<")
    return keyword == "dense_resource" and name[:-1].strip(' "') not in cursor.names.resources


def _kind_of(name: Token, cursor: Cursor) -> type[Op]:
    spelling, in_script, context = name.text.strip('"'), cursor.names.in_script, cursor.names.context
    if spelling == ELIDED_CONSTANT and is_elided(cursor):
        return context.wrappers[spelling]
    if kind := context.ops.get(spelling) or context.wrappers.get(name.text) or context.op_named(spelling, in_script):
        return kind
    raise unknown_op(context, spelling, in_script, cursor.location(name))


def _refuse_leftovers(cursor: Cursor, op: Op) -> None:
    """Most of a step's text is optional, so a misplaced clause would otherwise be read as the next op."""
    after = cursor.next
    if cursor.at_end or after.type in ("RESULTS", "STRING", "ALIAS", "LABEL"):
        return
    if after.type in ("WORD", "VALUE") and cursor.names.layout.begins_line(after):
        return
    is_step = cursor.names.context.op_named(after.text, in_script=True) and cursor.after_next.text != "["
    if after.type == "WORD" and ("." in after.text or is_step):
        return
    raise cursor.expected(f"the end of this `{op.name.rpartition('.')[2]}`")


def _name_results(cursor: Cursor, op: Op, names: list[str], at: Token) -> None:
    if op.name.startswith("transform.") and all(result.type == UNTYPED for result in op.results):
        op.results = [Value(UNTYPED, "", op) for _ in names]
    if names and len(names) != len(op.results):
        message = f"has {count(len(op.results), 'result')} here, but {count(len(names), 'name')} for them"
        if not op.results and any(isinstance(out, Value) and out.type.is_tensor for out in op.groups.get("outs", ())):
            error = cursor.expected("`->` and the type of each result")
            error.hint = f"The results of {op.name} have the types of its `outs`."
            raise error
        if not op.results:
            raise invalid(op, message, "Give its result types after `->`, or remove the names.")
        raise invalid(op, message, "Give each result one name, or one name to all, as in `%r:2`.")
    for value, name in zip(op.results, names):
        value.name = name
        _define(cursor, value, at)


def _result_names(token: Token, cursor: Cursor) -> list[str]:
    """`%a, %b:2 =` names `a`, `b#0` and `b#1`."""
    if ":" not in token.text and "," not in token.text:
        return [token.text[1:-1].rstrip()]
    names: list[str] = []
    for name, digits in re.findall(r"%([^\s:,=]+)(?:\s*:\s*(\d+))?", token.text):
        size = int(digits or 1)
        if not 0 < size <= _RESULTS - len(names):
            raise Error(f"an op names from 1 result up to the limit of {_RESULTS:,}", cursor.location(token))
        names += [name] if size == 1 else [f"{name}#{n}" for n in range(size)]
    return names


def _define(cursor: Cursor, value: Value, at: Token) -> None:
    known, name = cursor.names.values, value.name
    if cursor.names.in_script:
        known[name.removesuffix("#0")] = value  # hides an earlier value of that name
    elif name in known or f"{name}#0" in known or name.removesuffix("#0") in known:
        raise Error(f"%{name.partition('#')[0]} is defined twice", cursor.location(at), "Give this one another name.")
    known[name] = value


def _read_custom(cursor: Cursor, op: Op) -> None:
    start, failure = cursor.position, None
    older = op.older_formats if isinstance(op, Spelling) else ()
    for format in (op.format, *older):
        try:
            format.whole.read(cursor, op)
            return
        except Error as error:
            if op.regions:  # the fault lies within, and reading it again at every level would take for ever
                raise
            failure = failure or error
        if older:
            cursor.position, cursor.next = start, cursor.pieces[start]
            op.attributes.clear()
            op.results.clear()
            for group in op.groups:
                op.set(group, [])
    assert failure
    raise failure


def _read_generic(cursor: Cursor, op: Op) -> None:
    """`"name"(operands) <{properties}> (regions) {attributes} : signature`"""
    operands = cursor.parenthesized(Cursor.values)
    if cursor.accept("<"):
        op.attributes.update(cursor.dictionary())
        cursor.expect(">")
        if isinstance(op.attributes.get("disjoint"), bool) and op.attributes.pop("disjoint"):
            op.attributes["disjoint"] = UNIT  # a flag that is a property is printed even when it is not set
    if cursor.next.text == "(":
        cursor.listed(lambda inner: read_region(inner, op))
    op.attributes.update(cursor.dictionary())
    cursor.expect(":")
    at, signature = cursor.next, cursor.function_type()
    cursor.check_types(operands, signature.inputs, at)
    for type in signature.results:
        op.add_result(type, "")
    for (group, arity), size in zip(op.arities.items(), _group_sizes(op, len(operands))):
        taken, operands = operands[:size], operands[size:]
        op.set(group, _with_integers(op, group, taken) if arity == "#" else taken)
    _verify_generic(op)


def _verify_generic(op: Op) -> None:
    """The generic form can spell what no custom one can, and `normalize` should not have to expect it."""
    last = op.regions[-1] if op.regions else None
    if last and not last.first and not last.arguments and op.has_optional_region:
        op.regions.pop()
    elif op.terminators and not op.regions and not isinstance(op, Terminator):
        raise invalid(op, "needs a region")
    if type(op).normalize is not Op.normalize:  # which may yet supply attributes
        verify_regions(op)
        verify_attribute_kinds(op)
    else:
        verify_form(op)


def _group_sizes(op: Op, operands: int) -> list[int]:
    written = op.attributes.pop("operandSegmentSizes", None) or op.attributes.pop("operand_segment_sizes", None)
    if written:
        text = written.text if isinstance(written, Opaque | Dense) else ""
        sizes = [int(size) for size in re.findall(r"\b-?\d{1,9}\b", text)]
        sizes = [sum(sizes)] if len(op.arities) == 1 else sizes  # gpu.launch has a group for each of its sizes
    else:  # the groups of open size share alike what the others leave
        open_groups = sum(map(bool, op.arities.values()))
        share = (operands - len(op.arities) + open_groups) // max(open_groups, 1)
        sizes = [share if arity else 1 for arity in op.arities.values()]
    if not all(map(_allows, op.arities.values(), sizes)) or sum(sizes) != operands or len(sizes) != len(op.arities):
        groups = " ".join(map("".join, op.arities.items()))
        raise invalid(op, f"cannot take {count(operands, 'operand')}", f"Its operands are: {groups or 'none'}.")
    return sizes


def _allows(arity: str, size: int) -> bool:
    return size == 1 if not arity else size in (0, 1) if arity == "?" else size >= 0


def _with_integers(op: Op, group: str, values: list[Value]) -> list[OpFoldResult]:
    key = _INTEGER_LISTS.get(group, f"static_{group}")
    integers = op.attributes.pop(key, IntArray())
    if not isinstance(integers, IntArray) or integers.count(_DYNAMIC) != len(values):
        raise invalid(op, f"needs `{key}`, an array<i64> with a marker for each of its {count(len(values), 'operand')}")
    remaining = iter(values)
    return [next(remaining) if integer == _DYNAMIC else integer for integer in integers]
