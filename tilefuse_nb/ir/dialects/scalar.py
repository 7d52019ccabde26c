"""The arith and math dialects. Their ops also apply to whole tensors, element by element."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Attribute, Dense, Number
from tilefuse_nb.ir.dialects.flags import flags_part, verify_flags
from tilefuse_nb.ir.kinds import OpKind, define, expect_types, invalid, listed, types_of
from tilefuse_nb.ir.nodes import Mixed, Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import I1, I64, INDEX, Type


def _ops(arith: str = "", math: str = "") -> list[str]:
    return [f"arith.{name}" for name in arith.split()] + [f"math.{name}" for name in math.split()]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_FLOAT_UNARY = _ops(
    "negf",
    "absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p "
    "log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc",
)
_FLOAT_BINARY = _ops("addf subf mulf divf remf maximumf minimumf maxnumf minnumf", "atan2 copysign powf")
_INTEGER_UNARY = _ops(math="absi ctlz cttz ctpop")
_INTEGER_BINARY = _ops(
    "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui andi ori xori shli shrsi shrui "
    "maxsi maxui minsi minui",
    "ipowi",
)
PREDICATES = {
    "arith.cmpi": _words("eq ne slt sle sgt sge ult ule ugt uge"),
    "arith.cmpf": _words("false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"),
}


def _is_fixed_width(type: Type) -> bool:
    return type.is_integer and type != INDEX


def _is_plain(type: Type) -> bool:
    return type.is_float or _is_fixed_width(type)


def _widens_float(a: Type, b: Type) -> bool:
    return a.is_float and b.is_float and a.bits < b.bits


def _widens_integer(a: Type, b: Type) -> bool:
    return _is_fixed_width(a) and _is_fixed_width(b) and a.bits < b.bits


_CASTS: list[tuple[str, str, Callable[[Type, Type], bool]]] = [
    ("extf", "a float to a wider one", _widens_float),
    ("truncf", "a float to a narrower one", lambda a, b: _widens_float(b, a)),
    ("extsi extui", "an integer to a wider one", _widens_integer),
    ("trunci", "an integer to a narrower one", lambda a, b: _widens_integer(b, a)),
    ("sitofp uitofp", "an integer, but not an index, to a float", lambda a, b: _is_fixed_width(a) and b.is_float),
    ("fptosi fptoui", "a float to an integer, but not an index", lambda a, b: a.is_float and _is_fixed_width(b)),
    (
        "index_cast index_castui",
        "between an index and an integer",
        lambda a, b: a.is_integer and b.is_integer and (a == INDEX) != (b == INDEX),
    ),
    ("bitcast", "between types of one width", lambda a, b: _is_plain(a) and _is_plain(b) and a.bits == b.bits),
]


def predicate(op: Op) -> str:
    return str(PREDICATES[op.name][op.attributes["predicate"]])


def constant_value(operand: Mixed) -> int | float | None:
    """The number, if the operand is a scalar constant."""
    if isinstance(operand, int):
        return operand
    if not (op := operand.made_by("arith.constant")):
        return None
    value = op.attributes["value"]
    return value.value if isinstance(value, Number) else int(value) if isinstance(value, int) else None


def _one_type(results: Callable[[Type], list[Type]]) -> Part:
    """A single type for all the operands, from which the result types follow."""

    def read(cursor: Cursor, op: Op) -> None:
        at, type, operands = cursor.next, cursor.type(), op.operands
        cursor.check_types(operands, [type] * len(operands), at)
        for result in results(type):
            op.add_result(result, "")

    return Part(read, lambda printer, op: str(op.operands[0].type))


def _rules(is_float: bool, arity: int, results: Callable[[Type], list[Type]]) -> Callable[[Op], None]:
    def verify(op: Op) -> None:
        types = types_of(op.values("operands"))
        if len(types) != arity or types.count(types[0]) != arity:
            raise invalid(op, f"needs {count(arity, 'operand')} of one type, but has ({listed(types)})")
        if not (types[0].element.is_float if is_float else types[0].element.is_integer):
            hint = "Float ops end in `f`, as in `arith.addf`, and integer ops in `i`, as in `arith.addi`."
            raise invalid(op, f"works on {'floats' if is_float else 'integers'}, not on {types[0]}", hint)
        if types_of(op.results) != results(types[0]):
            raise invalid(op, f"gives ({listed(results(types[0]))}), not ({listed(types_of(op.results))})")
        if op.name in PREDICATES and op.attributes["predicate"] not in range(len(PREDICATES[op.name])):
            raise invalid(op, f"needs a `predicate` below {len(PREDICATES[op.name])}")

    return verify


def _same(type: Type) -> list[Type]:
    return [type]


def _truth(type: Type) -> list[Type]:
    return [type.with_element(I1)]


def _with_carry(type: Type) -> list[Type]:
    return [type, *_truth(type)]


def _pair(type: Type) -> list[Type]:
    return [type, type]


def _read_comparison(cursor: Cursor, op: Op) -> None:
    word = cursor.next.text.strip('"')
    if word not in PREDICATES[op.name]:
        raise cursor.expected(f"one of {listed(PREDICATES[op.name])}")
    cursor.take()
    op.attributes["predicate"] = PREDICATES[op.name].index(word)
    cursor.expect(",")
    op.set("operands", cursor.values())


def _write_comparison(printer: Printer, op: Op) -> str:
    return f"{predicate(op)}, {printer.operands(op.operands)}"


def _read_clamp(cursor: Cursor, op: Op) -> None:
    value = cursor.value()
    cursor.expect("to")
    op.set("operands", [value, *cursor.value_list()])


def _write_clamp(printer: Printer, op: Op) -> str:
    return f"{printer.operands(op.operands[:1])} to [{printer.operands(op.operands[1:])}]"


def _listed_types(pick: Callable[[Op], list[Type]], results: Callable[[Op], list[Type]]) -> Part:
    """Types that only repeat what the operands say."""

    def read(cursor: Cursor, op: Op) -> None:
        at, types = cursor.location(), cursor.types()
        if not op.operands or (types != pick(op) and types != [op.operands[0].type, *pick(op)]):
            raise Error(f"these types do not fit the operands, which are ({listed(types_of(op.operands))})", at)
        for type in results(op):
            op.add_result(type, "")

    return Part(read, lambda printer, op: listed(pick(op)))


def _carry_types(op: Op) -> list[Type]:
    return _with_carry(op.operands[0].type)


def _select_types(op: Op) -> list[Type]:
    condition, chosen = op.operands[0].type, op.operands[-1].type
    return [chosen] if condition == I1 else [condition, chosen]


def _verify_select(op: Op) -> None:
    type, types = op.result.type, types_of(op.operands)
    if types not in ([I1, type, type], [type.with_element(I1), type, type]):
        raise invalid(op, f"needs an i1 condition and two operands of type {type}, but has ({listed(types)})")


def _verify_power(op: Op) -> None:
    types = types_of(op.operands)
    if len(types) != 2 or not types[0].element.is_float or not types[1].element.is_integer:
        raise invalid(op, f"needs a float and an integer, but has ({listed(types)})")
    expect_types(op, "a result", op.results, types[:1])
    if types[0].with_element(types[1].element) != types[1]:
        raise invalid(op, "needs two operands of one shape")


def _cast_rules(does: str, allowed: Callable[[Type, Type], bool]) -> Callable[[Op], None]:
    def verify(op: Op) -> None:
        source, target = op.operand("operands").type, op.result.type
        if not allowed(source.element, target.element) or source.with_element(target.element) != target:
            raise invalid(op, f"cannot convert {source} to {target}", f"It converts {does}.")

    return verify


def _type_of_constant(value: Attribute) -> Type:
    if isinstance(value, Number | Dense):
        return value.type
    if isinstance(value, int):
        return I1 if isinstance(value, bool) else I64
    raise Error(
        f"the constant `{str(value)[:40]}` is not supported",
        hint="Write a number with its type, `true`, `false`, or `dense<…> : tensor<…>`.",
    )


def _read_constant(cursor: Cursor, op: Op) -> None:
    op.attributes["value"] = cursor.attribute()
    op.add_result(_type_of_constant(op.attributes["value"]), "")


def _write_constant(printer: Printer, op: Op) -> str:
    value = op.attributes["value"]
    return printer.attribute(value) + (" : i64" if type(value) is int else "")


def _verify_constant(op: Op) -> None:
    type = op.result.type
    if _type_of_constant(op.attributes["value"]) != type:
        raise invalid(op, f"has a value that is not of its type, {type}")
    if type.text.startswith(("si", "ui")):
        raise invalid(op, f"cannot make a {type}", f"Integers here have no sign: write `{type.text[1:]}`.")


def _verify_complex(op: Op) -> None:
    if not op.result.type.is_complex:
        raise invalid(op, f"works on complex numbers, not on {op.result.type}")
    expect_types(op, "operands", op.operands, [op.result.type] * 2)


def _define(
    name: str,
    format: Format,
    verify: Callable[[Op], None],
    operands: str = "operands*",
    results: int | None = 1,
) -> None:
    def verify_with_flags(op: Op) -> None:
        verify(op)
        if op.attributes:
            verify_flags(op)

    attributes: dict[str, type] = {"predicate": int} if name in PREDICATES else {}
    define(OpKind(name, operands, format, verify_with_flags, attributes, results))


def _define_uniform(
    names: list[str],
    is_float: bool,
    arity: int,
    results: Callable[[Type], list[Type]] = _same,
    operands: Part | None = None,
) -> None:
    """Ops whose operands all have one type."""
    for name in names:
        flags = flags_part(_FLAGS.get(name, "fastmath" if is_float else ""))
        if operands:
            format = Format("{} {} attributes : {}", operands, flags, _one_type(results))
        else:
            format = Format("%operands* {} attributes : {}", flags, _one_type(results))
        _define(name, format, _rules(is_float, arity, results), results=None)


_FLAGS = {
    **dict.fromkeys(_ops("addi subi muli shli trunci"), "overflowFlags"),
    **dict.fromkeys(_ops("divsi divui shrsi shrui"), "isExact"),
    "arith.extf": "fastmath",
    "arith.truncf": "roundingmode fastmath",
}
_COMPARED = Part(_read_comparison, _write_comparison, ("predicate",))
_CARRY_TYPES = _listed_types(_carry_types, _carry_types)
_SELECT_TYPES = _listed_types(_select_types, lambda op: [op.operands[-1].type])
_POWER_TYPES = _listed_types(lambda op: types_of(op.operands), lambda op: [op.operands[0].type])

_define_uniform(_FLOAT_UNARY, True, 1)
_define_uniform(_FLOAT_BINARY, True, 2)
_define_uniform(["math.fma"], True, 3)
_define_uniform(["math.clampf"], True, 3, operands=Part(_read_clamp, _write_clamp))
_define_uniform(["math.sincos"], True, 1, _pair)
_define_uniform(_ops(math="isnan isinf isfinite isnormal"), True, 1, _truth)
_define_uniform(["arith.cmpf"], True, 2, _truth, _COMPARED)
_define_uniform(_INTEGER_UNARY, False, 1)
_define_uniform(_INTEGER_BINARY, False, 2)
_define_uniform(_ops("mulsi_extended mului_extended"), False, 2, _pair)
_define_uniform(["arith.cmpi"], False, 2, _truth, _COMPARED)
_define(
    "arith.addui_extended", Format("%operands* attributes : {}", _CARRY_TYPES), _rules(False, 2, _with_carry), results=2
)
_define("arith.select", Format("%operands* attributes : {}", _SELECT_TYPES), _verify_select)
_define("math.fpowi", Format("%operands* {} attributes : {}", flags_part("fastmath"), _POWER_TYPES), _verify_power)
for _casts, _does, _allowed in _CASTS:
    for _name in _ops(_casts):
        _format = Format("%operands {} attributes : type:operands to results", flags_part(_FLAGS.get(_name, "")))
        _define(_name, _format, _cast_rules(_does, _allowed), "operands")
for _name in ("add", "sub", "mul", "div"):  # what the named ops of linalg do with complex elements
    _format = Format("%operands* {} attributes : {}", flags_part("fastmath"), _one_type(_same))
    _define(f"complex.{_name}", _format, _verify_complex)
_CONSTANT = Format("attributes {}", Part(_read_constant, _write_constant, ("value",)))
define(OpKind("arith.constant", "", _CONSTANT, _verify_constant, {"value": object}))
