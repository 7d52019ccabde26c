"""Modules, functions and calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tilefuse_nb.errors import count, did_you_mean
from tilefuse_nb.ir.attributes import Attribute, Symbol, spell
from tilefuse_nb.ir.kinds import OpKind, define, expect_block, expect_types, invalid, listed
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import KEYWORD_ATTRIBUTES, Format, Part, signature_of
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import Argument, read_argument, read_block
from tilefuse_nb.ir.types import I1, FunctionType, Type

_VISIBILITIES = ("public", "private", "nested")


def _read_name(cursor: Cursor, op: Op) -> None:
    token = cursor.take("SYMBOL", "a name, such as `@main`")
    symbol = cursor.attribute_of(token)
    if not isinstance(symbol, Symbol):
        raise cursor.expected("a name without `::`", token)
    op.attributes["sym_name"] = symbol.name


NAME = Part(
    _read_name,
    lambda printer, op: str(Symbol(op.attributes["sym_name"])),
    ("sym_name",),
    lambda cursor: cursor.next.type == "SYMBOL",
)


def _read_function(cursor: Cursor, op: Op) -> None:
    arguments: list[Argument] = []

    def annotated_type(inner: Cursor) -> tuple[Type, dict[str, Attribute]]:
        return inner.type(), inner.dictionary()

    def parameter(inner: Cursor) -> tuple[Type, dict[str, Attribute]]:
        if inner.next.type != "VALUE" and not arguments:
            return annotated_type(inner)
        arguments.append(read_argument(inner))
        return arguments[-1][1], inner.dictionary()

    if cursor.next.text in _VISIBILITIES:
        op.attributes["sym_visibility"] = cursor.take().text
    _read_name(cursor, op)
    inputs, results = cursor.listed(parameter), []
    if cursor.accept("->"):
        results = cursor.listed(annotated_type) if cursor.next.text == "(" else [(cursor.type(), {})]
    op.attributes["function_type"] = FunctionType(tuple(type for type, _ in inputs), tuple(type for type, _ in results))
    for key, items in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(attributes for _, attributes in items):
            op.attributes[key] = tuple(attributes for _, attributes in items)
    KEYWORD_ATTRIBUTES.read(cursor, op)
    if cursor.next.text == "{":
        read_block(cursor, op, arguments or None)


def _write_function(printer: Printer, op: Op) -> str:
    def annotated(key: str, items: list[str]) -> str:
        attributes = op.attributes.get(key, [{}] * len(items))
        return ", ".join(f"{item} {spell(own)}" if own else item for item, own in zip(items, attributes))

    type = op.attributes["function_type"]
    inputs = [printer.arguments([argument]) for argument in op.body.arguments] if op.regions else map(str, type.inputs)
    results = annotated("res_attrs", [str(result) for result in type.results])
    is_bare = len(type.results) == 1 and results == str(type.results[0])
    parts = [
        op.attributes.get("sym_visibility"),
        f"{NAME.write(printer, op)}({annotated('arg_attrs', list(inputs))})",
        results and (f"-> {results}" if is_bare else f"-> ({results})"),
        KEYWORD_ATTRIBUTES.write(printer, op),
        op.regions and printer.block(op.body),
    ]
    return " ".join(str(part) for part in parts if part)


FUNCTION = Format(
    "{}",
    Part(_read_function, _write_function, ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")),
)
FUNCTION_ATTRIBUTES = {
    "sym_name": str,
    "function_type": FunctionType,
    "sym_visibility?": str,
    "arg_attrs?": tuple,
    "res_attrs?": tuple,
}


def _expect_dialect_attributes(op: Op, names: Iterable[str]) -> None:
    for name in names:
        if "." not in name:
            hint = f"Only names with a dialect's prefix may stand here, as in `my.{name}`."
            raise invalid(op, f"cannot carry the attribute `{name}`", hint)


def _verify_function(op: Op) -> None:
    type, visibility = op.attributes["function_type"], op.attributes.get("sym_visibility", "public")
    if not op.parent_op or op.parent_op.name != "builtin.module":
        raise invalid(op, f"cannot stand inside {op.parent_op}", "Is a `}` missing above it?")
    if visibility not in _VISIBILITIES:
        raise invalid(op, f"needs a visibility that is one of {listed(_VISIBILITIES)}")
    for key, types in (("arg_attrs", type.inputs), ("res_attrs", type.results)):
        entries = op.attributes.get(key, [{}] * len(types))
        if len(entries) != len(types) or not all(isinstance(entry, dict) for entry in entries):
            raise invalid(op, f"needs one dictionary in `{key}` for each of its {count(len(types), 'type')}")
        _expect_dialect_attributes(op, (name for entry in entries for name in entry))
    if op.regions:
        expect_block(op, op.body, type.inputs, type.results)
    elif visibility == "public":
        raise invalid(op, "has no body", "Give it one in `{…}`, or declare it with `func.func private`.")


def symbols(module: Op) -> dict[str, Op]:
    return {name: op for op in module.body if isinstance(name := op.attributes.get("sym_name"), str)}


def callee(call: Op, known: Mapping[str, Op] | None = None) -> Op:
    """The function that is called. Pass the module's `symbols` to look up many."""
    name = call.attributes["callee"].name
    known = known or symbols(next(op for op in call.ancestors() if op.name == "builtin.module"))
    if name in known and known[name].name == "func.func":
        return known[name]
    hint = did_you_mean(name, list(known)[:1_000]) or f"Define it, or declare it: `func.func private @{name}(…) -> …`."
    raise invalid(call, f"calls @{name}, which is not defined", hint)


def _verify_call(op: Op, function: Op) -> None:
    if function.attributes["function_type"] != signature_of(op):
        raise invalid(op, f"has the type {signature_of(op)}, but {function} has {function.attributes['function_type']}")


def _verify_module(op: Op) -> None:
    """Calls are verified here, so that one table of symbols serves them all."""
    _expect_dialect_attributes(op, op.attributes.keys() - {"sym_name", "sym_visibility"})
    if op.location and op.body.arguments:
        raise invalid(op, "takes no block arguments")
    if op.parent_op and op.parent_op.name != "builtin.module":
        raise invalid(op, f"cannot stand inside {op.parent_op}", "Is a `}` missing above it?")
    seen = set()
    for inner in op.body:
        name = inner.attributes.get("sym_name")
        if isinstance(name, str):
            if name in seen:
                raise invalid(inner, f"defines @{name} a second time", "Give it another name.")
            seen.add(name)
        if inner.name not in ("func.func", "builtin.module") and not inner.name.startswith(("transform.", "pdl.")):
            hint = "Wrap the ops in `func.func @main(%x: …) -> … { … return … }`."
            raise invalid(inner, "must be inside a function", hint)
    known = symbols(op)
    for function in known.values():
        for inner in function.walk() if function.name == "func.func" else ():
            if inner.name == "func.call":
                _verify_call(inner, callee(inner, known))


TERMINATOR = Format("attributes <%values* : type:values>")
YIELD = Format("<%values* attributes : type:values>")  # of linalg and tensor, which put the attributes second

define(
    OpKind(
        "builtin.module",
        "",
        Format("<{}> {} region", NAME, KEYWORD_ATTRIBUTES),
        _verify_module,
        {"sym_name?": str},
        results=0,
        terminators=[""],
        is_isolated=True,
        has_effects=True,
    )
)
define(
    OpKind(
        "func.func",
        "",
        FUNCTION,
        _verify_function,
        FUNCTION_ATTRIBUTES,
        results=0,
        terminators=["func.return"],
        is_isolated=True,
        has_effects=True,
    )
)
define(OpKind("func.return", "values*", TERMINATOR, results=0))
define(
    OpKind(
        "func.call",
        "arguments*",
        Format("$callee(%arguments*) attributes : signature"),
        attributes={"callee": Symbol},
        results=None,
        has_effects=True,
    )
)
define(
    OpKind(
        "cf.assert",
        "condition",
        Format("%condition, $msg attributes"),
        lambda op: expect_types(op, "a condition", op.operands, [I1]),
        {"msg": str},
        results=0,
        has_effects=True,
    )
)
