"""The arith and math dialects: a class for each family, and a row for each op.

These ops also apply to whole tensors and vectors, element by element.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar, Self

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Attribute, Dense, Number
from tilefuse_nb.ir.dialects.flags import flags_part, verify_flags, words_of
from tilefuse_nb.ir.fields import Attr, Operands
from tilefuse_nb.ir.interfaces import ConstantLike, SameShape, constant_value
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import I1, I64, INDEX, IntegerType, Type
from tilefuse_nb.ir.verifier import expect_types, invalid, listed, types_of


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


def _write_constant(printer: Printer, op: ConstantOp) -> str:
    return printer.attribute(op.value) + (" : i64" if type(op.value) is int else "")


class ConstantOp(ConstantLike):
    name = "arith.constant"
    format = Format("attributes {}", Part(_read_constant, _write_constant, ("value",)))

    def verify(self) -> None:
        type = self.result.type
        if _type_of_constant(self.value) != type:
            raise invalid(self, f"has a value that is not of its type, {type}")
        if isinstance(type, IntegerType) and type.sign:
            raise invalid(self, f"cannot make a {type}", f"Integers here have no sign: write `{type.text[1:]}`.")


class PoisonOp(Op):
    """A scalar or a vector that is undefined."""

    name = "ub.poison"
    format = Format("attributes : results")

    def normalize(self) -> None:
        self.attributes.pop("value", None)

    def may_trap(self) -> bool:
        return False


class ScalarOp(SameShape):
    """It computes each element of its results from the same element of its inputs. MLIR's trait is Elementwise."""

    inputs: Operands
    is_unsigned: ClassVar[bool] = False  # it reads or makes an integer as one with no sign bit

    def promises(self, flag: str) -> bool:
        """Whether the op has this `fastmath` or `overflow` flag, such as `nnan` or `nsw`."""
        flags = self.attributes.get("overflowFlags" if flag in ("nsw", "nuw") else "fastmath")
        return not words_of(flags).isdisjoint((flag, "fast"))

    def may_trap(self) -> bool:
        return False

    def verify(self) -> None:
        self.verify_types()
        if self.results[0].type.is_memref and not isinstance(self, SelectOp):
            raise invalid(self, f"cannot work on {self.results[0].type}", "Load the elements, or use a linalg op.")
        if self.attributes:
            verify_flags(self)

    def verify_types(self) -> None:
        raise NotImplementedError


ROWS: list[type[ScalarOp]] = []
_FLAGS = {
    **dict.fromkeys(("addi", "subi", "muli", "shli", "trunci"), "overflowFlags"),
    **dict.fromkeys(("divsi", "divui", "shrsi", "shrui"), "isExact"),
    "extf": "fastmath",
    "truncf": "roundingmode fastmath",
}


def _read_one_type(cursor: Cursor, op: UniformOp) -> None:
    at, type = cursor.next, cursor.type()
    cursor.check_types(op.inputs, [type] * len(op.inputs), at)
    for result in op.gives(type):
        op.add_result(result, "")


_ONE_TYPE = Part(_read_one_type, lambda printer, op: str(op.inputs[0].type))
_INPUTS = Part(lambda cursor, op: op.set("inputs", cursor.values()), lambda printer, op: printer.operands(op.inputs))


class UniformOp(ScalarOp):
    """Its inputs all have one type."""

    result_count: ClassVar[int | None] = None
    dialect: ClassVar[str] = "arith"
    arity: ClassVar[int] = 2
    inputs_text: ClassVar[Part] = _INPUTS
    on_floats: ClassVar[bool]

    @classmethod
    def rows(cls, floats: str = "", integers: str = "", **members: object) -> list[type[Self]]:
        """The ops of this family on floats, then those on integers."""
        made = []
        for on_floats, name in [
            (on, name) for on, names in ((True, floats), (False, integers)) for name in names.split()
        ]:
            flags = flags_part(_FLAGS.get(name, "fastmath" * on_floats))
            format = Format("{} {} attributes : {}", cls.inputs_text, flags, _ONE_TYPE)
            own = {"format": format, "on_floats": on_floats, "is_unsigned": "ui" in name}
            made.append(cls.row(f"{cls.dialect}.{name}", **own | members))
        ROWS.extend(made)
        return made

    @staticmethod
    def gives(type: Type) -> list[Type]:
        return [type]

    def verify_types(self) -> None:
        types = types_of(self.inputs)
        if len(types) != self.arity or types.count(types[0]) != self.arity:
            raise invalid(self, f"needs {count(self.arity, 'operand')} of one type, but has ({listed(types)})")
        if not (types[0].element.is_float if self.on_floats else types[0].element.is_integer):
            hint = "Float ops end in `f`, as in `arith.addf`, and integer ops in `i`, as in `arith.addi`."
            raise invalid(self, f"works on {'floats' if self.on_floats else 'integers'}, not on {types[0]}", hint)
        if types_of(self.results) != self.gives(types[0]):
            raise invalid(self, f"gives ({listed(self.gives(types[0]))}), not ({listed(types_of(self.results))})")


class AssociativeOp(UniformOp):
    """It is commutative too. Rounding aside, that includes float sums and products, as in MLIR."""

    neutral: ClassVar[float]  # for a signed integer, an infinity stands for the end of its range


class AddOp(AssociativeOp):
    neutral = 0


class MulOp(AssociativeOp):
    neutral = 1


class MaxOp(AssociativeOp):
    neutral = -math.inf


class MinOp(AssociativeOp):
    neutral = math.inf


class BitwiseOp(AssociativeOp):
    neutral = 0


class SubOp(UniformOp):
    pass


class DivisionOp(UniformOp):
    """A quotient or a remainder."""

    is_remainder: ClassVar[bool] = False

    def may_trap(self) -> bool:
        return not self.on_floats and constant_value(self.inputs[1]) in (None, 0, -1)  # the least over -1 overflows


class ShiftOp(UniformOp):
    pass


class MathOp(UniformOp):
    """A function of the math dialect, which a compiler may approximate or expand."""

    dialect, arity = "math", 1


def _read_clamp(cursor: Cursor, op: ScalarOp) -> None:
    value = cursor.value()
    cursor.expect("to")
    op.inputs = [value, *cursor.value_list()]


class _Clamp(MathOp):
    inputs_text = Part(
        _read_clamp, lambda printer, op: f"{printer.operands(op.inputs[:1])} to [{printer.operands(op.inputs[1:])}]"
    )


class ClassifyOp(MathOp):
    @staticmethod
    def gives(type: Type) -> list[Type]:
        return [type.with_element(I1)]


def _read_comparison(cursor: Cursor, op: CmpOp) -> None:
    if (word := cursor.next.text.strip('"')) not in op.predicates:
        raise cursor.expected(f"one of {listed(op.predicates)}")
    cursor.take()
    cursor.expect(",")
    op.predicate_number, op.inputs = op.predicates.index(word), cursor.values()


class CmpOp(UniformOp):
    predicate_number: Attr[int] = Attr(key="predicate")
    predicates: ClassVar[list[str]]
    inputs_text = Part(
        _read_comparison, lambda printer, op: f"{op.predicate}, {printer.operands(op.inputs)}", ("predicate",)
    )
    gives = staticmethod(ClassifyOp.gives)

    @property
    def predicate(self) -> str:
        return self.predicates[self.predicate_number]

    def verify_types(self) -> None:
        super().verify_types()
        if self.predicate_number not in range(len(self.predicates)):
            raise invalid(self, f"needs a `predicate` below {len(self.predicates)}")


def _listed_types(pick: Callable[[list[Type]], list[Type]], results: Callable[[list[Type]], list[Type]]) -> Part:
    """Types that only repeat what the inputs say."""

    def read(cursor: Cursor, op: ScalarOp) -> None:
        at, written, types = cursor.location(), cursor.types(), types_of(op.inputs)
        if not types or written not in (pick(types), [types[0], *pick(types)]):
            raise Error(f"these types do not fit the operands, which are ({listed(types)})", at)
        for type in results(types):
            op.add_result(type, "")

    return Part(read, lambda printer, op: listed(pick(types_of(op.inputs))))


def _with_carry(types: list[Type]) -> list[Type]:
    return [types[0], types[0].with_element(I1)]


class SelectOp(ScalarOp):
    name = "arith.select"
    format = Format(
        "%inputs* attributes : {}",
        _listed_types(lambda types: types[-1:] if types[0] == I1 else [types[0], types[-1]], lambda types: types[-1:]),
    )

    def verify_types(self) -> None:
        type, types = self.result.type, types_of(self.inputs)
        if types not in ([I1, type, type], [type.with_element(I1), type, type]):
            raise invalid(self, f"needs an i1 condition and two operands of type {type}, but has ({listed(types)})")


class FPowIOp(MathOp):
    name = "math.fpowi"
    format = Format("%inputs* {} attributes : {}", flags_part("fastmath"), _listed_types(list, lambda types: types[:1]))
    result_count, on_floats = 1, True

    def verify_types(self) -> None:
        types = types_of(self.inputs)
        if len(types) != 2 or not types[0].element.is_float or not types[1].element.is_integer:
            raise invalid(self, f"needs a float and an integer, but has ({listed(types)})")
        expect_types(self, "a result", self.results, types[:1])
        if types[0].with_element(types[1].element) != types[1]:
            raise invalid(self, "needs two operands of one shape")


class ComplexOp(UniformOp):
    """What the named ops of linalg do with complex elements."""

    dialect, result_count = "complex", 1

    def verify_types(self) -> None:
        if not self.result.type.is_complex:
            raise invalid(self, f"works on complex numbers, not on {self.result.type}")
        expect_types(self, "operands", self.inputs, [self.result.type] * 2)


class ConversionOp(ScalarOp):
    """In MLIR, CastOpInterface."""

    inputs: Operands = Operands("")
    does: ClassVar[str]

    @staticmethod
    def allows(a: Type, b: Type) -> bool:
        raise NotImplementedError

    @classmethod
    def rows(cls, names: str, does: str, allows: Callable[[Type, Type], bool]) -> list[type[Self]]:
        made = []
        for name in names.split():
            format = Format("%inputs {} attributes : type:inputs to results", flags_part(_FLAGS.get(name, "")))
            made.append(cls.row(f"arith.{name}", format=format, does=does, allows=allows, is_unsigned="ui" in name))
        ROWS.extend(made)
        return made

    def verify_types(self) -> None:
        source, target = self.inputs[0].type, self.result.type
        if not type(self).allows(source.element, target.element) or source.with_element(target.element) != target:
            raise invalid(self, f"cannot convert {source} to {target}", f"It converts {self.does}.")


def _is_fixed_width(type: Type) -> bool:
    return type.is_integer and type != INDEX


def _widens_float(a: Type, b: Type) -> bool:
    return a.is_float and b.is_float and a.bits < b.bits


def _widens_integer(a: Type, b: Type) -> bool:
    return _is_fixed_width(a) and _is_fixed_width(b) and a.bits < b.bits


class BitcastOp(ConversionOp):
    name = "arith.bitcast"
    format = Format("%inputs attributes : type:inputs to results")
    does = "between types of one width"

    @staticmethod
    def allows(a: Type, b: Type) -> bool:
        return a.bits == b.bits and all(type.is_float or _is_fixed_width(type) for type in (a, b))


_PAIR = staticmethod(lambda type: [type, type])

AddFOp, AddIOp = AddOp.rows("addf", "addi")
SubFOp, SubIOp = SubOp.rows("subf", "subi")
MulFOp, MulIOp = MulOp.rows("mulf", "muli")
DivFOp, DivSIOp, DivUIOp, CeilDivSIOp, CeilDivUIOp, FloorDivSIOp = DivisionOp.rows(
    "divf", "divsi divui ceildivsi ceildivui floordivsi"
)
RemFOp, RemSIOp, RemUIOp = DivisionOp.rows("remf", "remsi remui", is_remainder=True)
MaximumFOp, MaxSIOp = MaxOp.rows("maximumf", "maxsi")
MinimumFOp, MinSIOp = MinOp.rows("minimumf", "minsi")
MaxNumFOp, MinNumFOp = MaxOp.rows("maxnumf", neutral=math.nan) + MinOp.rows("minnumf", neutral=math.nan)
MaxUIOp, MinUIOp = MaxOp.rows("", "maxui", neutral=0) + MinOp.rows("", "minui", neutral=-1)
AndIOp, OrIOp, XOrIOp = BitwiseOp.rows("", "andi", neutral=-1) + BitwiseOp.rows("", "ori xori")
ShLIOp, ShRSIOp, ShRUIOp = ShiftOp.rows("", "shli shrsi shrui")
(NegFOp,) = UniformOp.rows("negf", arity=1)
UniformOp.rows("", "mulsi_extended mului_extended", gives=_PAIR)
UniformOp.rows(
    integers="addui_extended",
    format=Format("%inputs* attributes : {}", _listed_types(_with_carry, _with_carry)),
    gives=staticmethod(lambda type: _with_carry([type])),
    result_count=2,
)
(CmpIOp,) = CmpOp.rows("", "cmpi", predicates="eq ne slt sle sgt sge ult ule ugt uge".split())  # noqa: SIM905
(CmpFOp,) = CmpOp.rows(
    "cmpf",
    predicates="false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split(),  # noqa: SIM905
)
AbsFOp, ExpOp, Exp2Op, LogOp, TanhOp, ErfOp = MathOp.rows("absf exp exp2 log tanh erf")
MathOp.rows(
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erfc expm1 floor log10 log1p log2 round roundeven "
    "rsqrt sin sinh sqrt tan trunc",
    "absi ctlz cttz ctpop",
)
MathOp.rows("atan2 copysign powf", arity=2)
MathOp.rows("", "ipowi", arity=2, may_trap=lambda op: True)
MathOp.rows("sincos", gives=_PAIR)
FmaOp, ClampFOp = MathOp.rows("fma", arity=3) + _Clamp.rows("clampf", arity=3)
ClassifyOp.rows("isnan isinf isfinite isnormal")
ComplexOp.rows("add sub mul div")

(ExtFOp,) = ConversionOp.rows("extf", "a float to a wider one", _widens_float)
(TruncFOp,) = ConversionOp.rows("truncf", "a float to a narrower one", lambda a, b: _widens_float(b, a))
ExtSIOp, ExtUIOp = ConversionOp.rows("extsi extui", "an integer to a wider one", _widens_integer)
(TruncIOp,) = ConversionOp.rows("trunci", "an integer to a narrower one", lambda a, b: _widens_integer(b, a))
SIToFPOp, UIToFPOp = ConversionOp.rows(
    "sitofp uitofp", "an integer, but not an index, to a float", lambda a, b: _is_fixed_width(a) and b.is_float
)
FPToSIOp, FPToUIOp = ConversionOp.rows(
    "fptosi fptoui", "a float to an integer, but not an index", lambda a, b: a.is_float and _is_fixed_width(b)
)
IndexCastOp, IndexCastUIOp = ConversionOp.rows(
    "index_cast index_castui",
    "between an index and an integer",
    lambda a, b: a.is_integer and b.is_integer and (a == INDEX) != (b == INDEX),
)

ROWS += (SelectOp, FPowIOp, BitcastOp)
SCALAR_OPS = {kind.name: kind for kind in ROWS}
