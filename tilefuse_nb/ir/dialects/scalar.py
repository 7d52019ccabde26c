"""The arith and math dialects. Their ops also apply to whole tensors, element by element."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import UNIT, Attribute, Dense, Number, Opaque
from tilefuse_nb.ir.cursor import Cursor
from tilefuse_nb.ir.formats import Format, Part
from tilefuse_nb.ir.kinds import OpKind, define, invalid, listed, types_of
from tilefuse_nb.ir.nodes import Mixed, Op
from tilefuse_nb.ir.printer import Printer
from tilefuse_nb.ir.types import I1, I64, INDEX, Type


def _ops(arith: str = "", math: str = "") -> list[str]:
    return [f"arith.{name}" for name in arith.split()] + [f"math.{name}" for name in math.split()]


# Ops whose operands and result have one type: their names, whether that is a float, and how many operands.
_UNIFORM = [
    (
        _ops(
            "negf",
            "absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p "
            "log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc",
        ),
        True,
        1,
    ),
    (_ops("addf subf mulf divf remf maximumf minimumf maxnumf minnumf", "atan2 copysign powf"), True, 2),
    (["math.fma"], True, 3),
    (_ops(math="absi ctlz cttz ctpop"), False, 1),
    (
        _ops(
            "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui andi ori xori shli shrsi shrui "
            "maxsi maxui minsi minui",
            "ipowi",
        ),
        False,
        2,
    ),
]
PREDICATES = {
    "arith.cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "arith.cmpf": (
        "false",
        "oeq",
        "ogt",
        "oge",
        "olt",
        "ole",
        "one",
        "ord",
        "ueq",
        "ugt",
        "uge",
        "ult",
        "ule",
        "une",
        "uno",
        "true",
    ),
}
ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


def _is_fixed_width(type: Type) -> bool:
    return type.is_integer and type != INDEX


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
    ("bitcast", "between types of one width", lambda a, b: a.bits == b.bits and INDEX not in (a, b)),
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


def _read_flags(cursor: Cursor, op: Op) -> None:
    while True:
        text = cursor.next.text
        if text.startswith(("fastmath<", "overflow<")):
            op.attributes["fastmath" if text[0] == "f" else "overflowFlags"] = Opaque(f"#arith.{text}")
        elif text == "exact":
            op.attributes["isExact"] = UNIT
        elif text in ROUNDING_MODES:
            op.attributes["roundingmode"] = Number.of(ROUNDING_MODES.index(text), Type("i32"))
        else:
            return
        cursor.take()


def _write_flags(printer: Printer, op: Op) -> str:
    flags = ["exact"] * ("isExact" in op.attributes)
    if "roundingmode" in op.attributes:
        flags.append(ROUNDING_MODES[int(op.attributes["roundingmode"].value) % len(ROUNDING_MODES)])
    optional = (op.attributes.get(name) for name in ("fastmath", "overflowFlags"))
    return " ".join(flags + [flag.text.removeprefix("#arith.") for flag in optional if flag and flag.inner != "none"])


_FLAGS = Part(_read_flags, _write_flags, ("fastmath", "overflowFlags", "isExact", "roundingmode"))
_FLAG_KINDS: dict[str, type] = {"fastmath?": Opaque, "overflowFlags?": Opaque, "roundingmode?": Number}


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
            raise invalid(op, f"needs {arity} operands of one type, but has ({listed(types)})")
        if not (types[0].element.is_float if is_float else types[0].element.is_integer):
            hint = "Float ops end in `f`, as in `arith.addf`, and integer ops in `i`, as in `arith.addi`."
            raise invalid(op, f"works on {'floats' if is_float else 'integers'}, not on {types[0]}", hint)
        if types_of(op.results) != results(types[0]):
            raise invalid(op, f"gives ({listed(results(types[0]))}), not ({listed(types_of(op.results))})")
        if op.name in PREDICATES and op.attributes.get("predicate") not in range(len(PREDICATES[op.name])):
            raise invalid(op, "needs a valid `predicate`")

    return verify


def _same(type: Type) -> list[Type]:
    return [type]


def _truth(type: Type) -> list[Type]:
    return [type.with_element(I1)]


def _define(
    names: list[str], is_float: bool, arity: int, results: Callable[[Type], list[Type]], format: Format | None = None
) -> None:
    format = format or Format("%operands* {} attributes : {}", _FLAGS, _one_type(results))
    for name in names:
        define(OpKind(name, "operands*", format, _rules(is_float, arity, results), _FLAG_KINDS, results=None))


def _read_predicate(cursor: Cursor, op: Op) -> None:
    word = cursor.next.text.strip('"')
    if word not in PREDICATES[op.name]:
        raise cursor.expected(f"one of {listed(PREDICATES[op.name])}")
    cursor.take()
    op.attributes["predicate"] = PREDICATES[op.name].index(word)


def _read_clamp(cursor: Cursor, op: Op) -> None:
    value = cursor.value()
    cursor.expect("to")
    op.set("operands", [value, *cursor.mixed_list()])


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


def _select_types(op: Op) -> list[Type]:
    condition, chosen = op.operands[0].type, op.operands[-1].type
    return [chosen] if condition == I1 else [condition, chosen]


def _verify_select(op: Op) -> None:
    type, types = op.result.type, types_of(op.operands)
    if types not in ([I1, type, type], [type.with_element(I1), type, type]):
        raise invalid(op, f"needs an i1 condition and two operands of type {type}, but has ({listed(types)})")


def _verify_power(op: Op) -> None:
    types = types_of(op.operands)
    if (
        len(types) != 2
        or not types[0].element.is_float
        or not types[1].element.is_integer
        or types[0] != op.result.type
    ):
        raise invalid(op, f"needs a float and an integer, but has ({listed(types)})")
    if types[0].shape != types[1].shape:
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
    if _type_of_constant(op.attributes["value"]) != op.result.type:
        raise invalid(op, f"has a value that is not of its type, {op.result.type}")


for _names, _is_float, _arity in _UNIFORM:
    _define(_names, _is_float, _arity, _same)
_define(_ops(math="isnan isinf isfinite isnormal"), True, 1, _truth)
_define(_ops("mulsi_extended mului_extended"), False, 2, lambda type: [type, type])
_define(["math.sincos"], True, 1, lambda type: [type, type])
_define(
    ["math.clampf"],
    True,
    3,
    _same,
    Format("{} {} attributes : {}", Part(_read_clamp, _write_clamp), _FLAGS, _one_type(_same)),
)
_COMPARISON = Format(
    "{}, %operands* {} attributes : {}",
    Part(_read_predicate, lambda printer, op: predicate(op), ("predicate",)),
    _FLAGS,
    _one_type(_truth),
)
_define(["arith.cmpi"], False, 2, _truth, _COMPARISON)
_define(["arith.cmpf"], True, 2, _truth, _COMPARISON)


def _with_carry(op: Op) -> list[Type]:
    return [op.operands[0].type, *_truth(op.operands[0].type)]


_define(
    ["arith.addui_extended"],
    False,
    2,
    lambda type: [type, *_truth(type)],
    Format("%operands* attributes : {}", _listed_types(_with_carry, _with_carry)),
)
_CAST = Format("%operands {} attributes : type:operands to results", _FLAGS)
for _casts, _does, _allowed in _CASTS:
    for _name in _ops(_casts):
        define(OpKind(_name, "operands", _CAST, _cast_rules(_does, _allowed), _FLAG_KINDS))
define(
    OpKind(
        "arith.select",
        "operands*",
        Format("%operands* attributes : {}", _listed_types(_select_types, lambda op: [op.operands[-1].type])),
        _verify_select,
    )
)
define(
    OpKind(
        "math.fpowi",
        "operands*",
        Format(
            "%operands* {} attributes : {}",
            _FLAGS,
            _listed_types(lambda op: types_of(op.operands), lambda op: [op.operands[0].type]),
        ),
        _verify_power,
        _FLAG_KINDS,
    )
)
define(
    OpKind(
        "arith.constant",
        "",
        Format("attributes {}", Part(_read_constant, _write_constant, ("value",))),
        _verify_constant,
        {"value": object},
    )
)
