"""Modules, functions and calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tilefuse_nb.errors import count, did_you_mean
from tilefuse_nb.ir.attributes import Attribute, Symbol, spell
from tilefuse_nb.ir.fields import Attr, Operand, Operands
from tilefuse_nb.ir.interfaces import Effect, MemoryEffects, ReturnLike
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import KEYWORD_ATTRIBUTES, TERMINATOR, Format, Part, signature_of
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import Argument, read_argument, read_block
from tilefuse_nb.ir.types import I1, FunctionType, Type
from tilefuse_nb.ir.verifier import expect_block, expect_types, invalid, listed

_Dictionaries = tuple[dict[str, Attribute], ...]
_VISIBILITIES = ("public", "private", "nested")


def _read_name(cursor: Cursor, op: Op) -> None:
    token = cursor.take("SYMBOL", "a name, such as `@main`")
    symbol = cursor.attribute_of(token)
    if not isinstance(symbol, Symbol):
        raise cursor.expected("a name without `::`", token)
    op.attributes["sym_name"] = symbol.name


NAME = Part(
    _read_name,
    lambda printer, op: str(Symbol(op.sym_name)),
    ("sym_name",),
    lambda cursor: cursor.next.type == "SYMBOL",
)


def _read_function(cursor: Cursor, op: FunctionLike) -> None:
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
    op.function_type = FunctionType(tuple(type for type, _ in inputs), tuple(type for type, _ in results))
    for key, items in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(attributes for _, attributes in items):
            op.attributes[key] = tuple(attributes for _, attributes in items)
    KEYWORD_ATTRIBUTES.read(cursor, op)
    if cursor.next.text == "{":
        read_block(cursor, op, arguments or None)


def _write_function(printer: Printer, op: FunctionLike) -> str:
    def annotated(attributes: _Dictionaries | None, items: list[str]) -> str:
        pairs = zip(items, attributes or [{}] * len(items))
        return ", ".join(f"{item} {spell(own)}" if own else item for item, own in pairs)

    type = op.function_type
    inputs = [printer.arguments([argument]) for argument in op.body.arguments] if op.regions else map(str, type.inputs)
    results = annotated(op.res_attrs, [str(result) for result in type.results])
    is_bare = len(type.results) == 1 and results == str(type.results[0])
    parts = [
        op.attributes.get("sym_visibility"),
        f"{NAME.write(printer, op)}({annotated(op.arg_attrs, list(inputs))})",
        results and (f"-> {results}" if is_bare else f"-> ({results})"),
        KEYWORD_ATTRIBUTES.write(printer, op),
        op.regions and printer.block(op.body),
    ]
    return " ".join(str(part) for part in parts if part)


class FunctionLike(Op):
    """In MLIR, FunctionOpInterface."""

    format = Format(
        "{}",
        Part(
            _read_function, _write_function, ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")
        ),
    )
    result_count = 0
    is_isolated = has_optional_region = True
    sym_name: Attr[str]
    function_type: Attr[FunctionType]
    sym_visibility: Attr[str] = Attr("public")
    arg_attrs: Attr[_Dictionaries | None] = Attr(None)
    res_attrs: Attr[_Dictionaries | None] = Attr(None)


def _expect_dialect_attributes(op: Op, names: Iterable[str]) -> None:
    for name in names:
        if "." not in name:
            hint = f"Only names with a dialect's prefix may stand here, as in `my.{name}`."
            raise invalid(op, f"cannot carry the attribute `{name}`", hint)


class ReturnOp(ReturnLike):
    name = "func.return"
    format = TERMINATOR


class FuncOp(FunctionLike):
    name = "func.func"
    terminators = (ReturnOp,)

    def verify(self) -> None:
        type = self.function_type
        if not isinstance(self.parent_op, ModuleOp):
            raise invalid(self, f"cannot stand inside {self.parent_op}", "Is a `}` missing above it?")
        if self.sym_visibility not in _VISIBILITIES:
            raise invalid(self, f"needs a visibility that is one of {listed(_VISIBILITIES)}")
        for key, given, types in (
            ("arg_attrs", self.arg_attrs, type.inputs),
            ("res_attrs", self.res_attrs, type.results),
        ):
            if given is not None and (len(given) != len(types) or not all(isinstance(each, dict) for each in given)):
                raise invalid(self, f"needs one dictionary in `{key}` for each of its {count(len(types), 'type')}")
            _expect_dialect_attributes(self, (name for entry in given or () for name in entry))
        if self.regions:
            expect_block(self, self.body, type.inputs, type.results)
        elif self.sym_visibility == "public":
            raise invalid(self, "has no body", "Give it one in `{…}`, or declare it with `func.func private`.")


class CallOp(MemoryEffects):
    name = "func.call"
    format = Format("$callee(%arguments*) attributes : signature")
    result_count = None
    arguments: Operands
    callee: Attr[Symbol]

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(effect, None) for effect in (Effect.READ, Effect.WRITE, Effect.ABORT)]

    def function(self, known: Mapping[str, Op] | None = None) -> FuncOp:
        """The one that is called. Pass the module's `symbols` to look up many."""
        name, known = self.callee.name, known or symbols(self.enclosing(ModuleOp) or self)
        if isinstance(function := known.get(name), FuncOp):
            return function
        declare = f"Define it, or declare it: `func.func private @{name}(…) -> …`."
        raise invalid(self, f"calls @{name}, which is not defined", did_you_mean(name, list(known)[:1_000]) or declare)


class AssertOp(MemoryEffects):
    name = "cf.assert"
    format = Format("%condition, $msg attributes")
    result_count = 0
    condition: Operand
    msg: Attr[str]

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.ABORT, None)]

    def verify(self) -> None:
        expect_types(self, "a condition", self.operands, [I1])


def symbols(module: Op) -> dict[str, Op]:
    return {name: op for op in module.body if isinstance(name := op.attributes.get("sym_name"), str)}


class ModuleOp(Op):
    name = "builtin.module"
    format = Format("<{}> {} region", NAME, KEYWORD_ATTRIBUTES)
    result_count = 0
    terminators = (None,)
    is_isolated = True
    sym_name: Attr[str] = Attr("")

    def verify(self) -> None:
        """Calls are verified here, so that one table of symbols serves them all."""
        _expect_dialect_attributes(self, self.attributes.keys() - {"sym_name", "sym_visibility"})
        if self.location and self.body.arguments:
            raise invalid(self, "takes no block arguments")
        if self.parent_op and not isinstance(self.parent_op, ModuleOp):
            raise invalid(self, f"cannot stand inside {self.parent_op}", "Is a `}` missing above it?")
        known: dict[str, Op] = {}
        for inner in self.body:
            if isinstance(name := inner.attributes.get("sym_name"), str) and known.setdefault(name, inner) is not inner:
                raise invalid(inner, f"defines @{name} a second time", "Give it another name.")
            if not isinstance(inner, FuncOp | ModuleOp) and not inner.name.startswith(
                ("transform.", "pdl.", "memref.global")
            ):
                hint = "Wrap the ops in `func.func @main(%x: …) -> … { … return … }`."
                raise invalid(inner, "must be inside a function", hint)
        for call in (call for op in known.values() if isinstance(op, FuncOp) for call in op.find(CallOp)):
            function = call.function(known)
            if function.function_type != signature_of(call):
                raise invalid(call, f"has the type {signature_of(call)}, but {function} has {function.function_type}")


def as_module(name: str, body: Block, results: Sequence[Value]) -> ModuleOp:
    """With one function, which returns these values at the end of that body."""
    body.insert(ReturnOp(yielded=results))
    type = FunctionType(tuple(value.type for value in body.arguments), tuple(value.type for value in results))
    module = Block()
    module.insert(FuncOp(sym_name=name, function_type=type, regions=[body]))
    return ModuleOp(regions=[module])
