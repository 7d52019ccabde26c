"""The arith and math ops on a CPU's vectors, with the meanings of scalars.py. One that has no row goes lane by lane.

A vector holds f16 and bf16 as their bits, and an i1 as a mask: -1 or 0, as wide as the loop's widest number.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.backends.cpp import scalars
from tilefuse_nb.backends.cpp.scalars import ON_BITS, ORDERS, c_type, is_narrow_float, spare_bits
from tilefuse_nb.backends.cpp.spelling import ITEMSIZES, SIGNED, UNSIGNED, vector_type
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.ir.dialects.scalar import CmpOp, ScalarOp, SelectOp
from tilefuse_nb.ir.types import F32, F64, I1, INDEX, Type

UNROLLED_LANES = 8  # of an op that goes lane by lane; a longer vector goes through memory
_OWN_FUNCTIONS = ("exp", "log", "tanh", "erf")  # in simd.h, and used for scalars too
_TAKE_SCALARS = {"addf": "{0} + {1}", "subf": "{0} - {1}", "mulf": "{0} * {1}", "divf": "{0} / {1}"}
_ON_FLOATS = {
    **_TAKE_SCALARS,
    **{name: f"vector_{name}({{0}})" for name in (*_OWN_FUNCTIONS, "sqrt")},
    **{name: f"vector_{name}({{0}}, {{1}})" for name in ("maximumf", "minimumf")},
    **{name: name + "({0}, {1})" for name in ("maxnumf", "minnumf")},
    "negf": "-{0}",
    "absf": "vector_abs({0})",
    "copysign": "vector_copysign({0}, {1})",
    "rsqrt": "1 / vector_sqrt({0})",
    "clampf": "minimumf(maximumf({0}, {1}), {2})",
}
_ON_INTEGERS = {  # {U} is the unsigned vector, in which sums may wrap
    "addi": "({U}){0} + ({U}){1}",
    "subi": "({U}){0} - ({U}){1}",
    "muli": "({U}){0} * ({U}){1}",
    "absi": "{0} < 0 ? -({U}){0} : ({U}){0}",
    "maxsi": "larger({0}, {1})",
    "minsi": "smaller({0}, {1})",
    "maxui": "larger(({U}){0}, ({U}){1})",
    "minui": "smaller(({U}){0}, ({U}){1})",
    "shli": "({U}){0} << (({U}){1} & {last})",
    "shrui": "({U}){0} >> (({U}){1} & {last})",
    "shrsi": "{0} >> ({1} & {last})",
}
_ORDERED = {word: f"{{0}} {sign} {{1}}" for word, sign in ORDERS.items()} | {"ne": "({0} < {1}) | ({0} > {1})"}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


class VectorSpeller:
    """For one loop. `typedefs` gets each vector type that is named. `lanes_on` counts them, if some may be off."""

    def __init__(self, lanes: int, mask_itemsize: int, typedefs: dict[str, str], lanes_on: str = "") -> None:
        self.lanes_on = lanes_on
        self.lanes, self._mask, self._typedefs = lanes, SIGNED[mask_itemsize], typedefs

    def _vector_of(self, element: str) -> str:
        name, size = vector_type(element, self.lanes), ITEMSIZES[element]
        layout = f"vector_size({self.lanes * size}), aligned({size}), may_alias"
        self._typedefs[name] = f"typedef {element} {name} __attribute__(({layout}));"
        return name

    def _element(self, type: Type) -> str:
        return self._mask if type == I1 else UNSIGNED[2] if is_narrow_float(type) else c_type(type)

    def type(self, type: Type) -> str:
        return self._vector_of(self._element(type))

    def _resized(self, vector: str, source: str, target: str) -> str:
        """Between integer types. GCC has vector code only for narrowing by half."""
        names = UNSIGNED if source in UNSIGNED.values() else SIGNED
        size, wanted = ITEMSIZES[source], ITEMSIZES[target]
        while size != wanted:
            size = max(wanted, size // 2)
            vector = f"convert<{names[size]}>({vector})"
        return vector if names[size] == target else f"({self._vector_of(target)}){vector}"

    # Between scalars, memory and vectors

    def into_lane(self, scalar: str, type: Type) -> str:
        if is_narrow_float(type):
            return f"{c_type(type)}({scalar}).bits"
        return f"-bool({scalar})" if type == I1 else scalar

    def from_lane(self, vector: str, type: Type) -> str:
        lane = f"{vector}[lane]"
        return f"bool({lane})" if type == I1 else f"bitcast<{c_type(type)}>({lane})" if is_narrow_float(type) else lane

    def set_lane(self, vector: str, scalar: str, type: Type) -> str:
        """For a lane whose number is no constant, Clang would load and store the whole vector."""
        lanes = vector if self.lanes <= UNROLLED_LANES else f"(({self._element(type)}*)&{vector})"
        return f"{lanes}[lane] = {self.into_lane(scalar, type)};"

    def from_index(self, vector: str, type: Type) -> str:
        """An `scf.for` may count in a narrower type."""
        return self._resized(vector, c_type(INDEX), self._element(type))

    def splat(self, scalar: str, type: Type) -> str:
        return f"splat<{self.type(type)}>({self.into_lane(scalar, type)})"

    def load(self, first: str, type: Type, has_room: bool) -> str:
        stored = self._vector_of(SIGNED[1]) if type == I1 else self.type(type)
        is_whole = has_room or not self.lanes_on
        vector = f"*({stored}*)&{first}" if is_whole else f"load_first<{stored}>(&{first}, {self.lanes_on})"
        return "-" + self._resized(vector, SIGNED[1], self._mask) if type == I1 else vector

    def store(self, first: str, vector: str, type: Type, has_room: bool) -> str:
        stored = self._vector_of(SIGNED[1]) if type == I1 else self.type(type)
        vector = f"-{self._resized(vector, self._mask, SIGNED[1])}" if type == I1 else vector
        place = f"*({stored}*)&{first}"
        if self.lanes_on and not has_room:
            return f"store_first<{stored}>(&{first}, {vector}, {self.lanes_on});"
        return f"{place} = {f'first_of<{stored}>({vector}, {place}, {self.lanes_on})' if self.lanes_on else vector};"

    # Ops

    def expression(self, op: ScalarOp, operands: Sequence[str]) -> str | None:
        """None if the op has no vector form."""
        name, source, target = scalars.mnemonic(op), op.inputs[0].type.element, op.results[0].type.element
        if any(_is_odd(value.type.element) for value in (*op.inputs, *op.results)):
            return None
        if name in _ON_FLOATS:
            return _rounded(_ON_FLOATS[name].format(*(_widened(operand, source) for operand in operands)), target)
        if name in ON_BITS:
            return ON_BITS[name].format(*operands)
        if isinstance(op, SelectOp):
            mask = self._resized(operands[0], self._mask, SIGNED[ITEMSIZES[self._element(target)]])
            return f"{mask} ? {operands[1]} : {operands[2]}"
        if isinstance(op, CmpOp):
            return self._comparison(op.predicate, operands, source)
        if name in _ON_INTEGERS and source != I1:
            text = _ON_INTEGERS[name].format(*operands, U=self._unsigned(source), last=source.bits - 1)
            return f"({self.type(target)})({text})"
        return self._conversion(op, name, operands[0])

    def _unsigned(self, type: Type) -> str:
        return self._vector_of(UNSIGNED[dtype_of(type).itemsize])

    def _comparison(self, word: str, operands: Sequence[str], type: Type) -> str | None:
        order = word[-2:]
        if order not in ORDERS or type == I1:
            return None
        if not type.is_float:
            text = f" {ORDERS[order]} ".join(f"({self._unsigned(type)})" * (word[0] == "u") + x for x in operands)
        else:  # an unordered comparison holds where the opposite ordered one does not
            row = _ORDERED[order] if word[0] == "o" else f"~({_ORDERED[_OPPOSITES[order]]})"
            text = row.format(*(_widened(operand, type) for operand in operands))
        mask = SIGNED[max(dtype_of(type).itemsize, 4 * type.is_float)]
        return self._resized(f"({self._vector_of(mask)})({text})", mask, self._mask)

    def _conversion(self, op: ScalarOp, name: str, operand: str) -> str | None:
        source, target = op.inputs[0].type.element, op.results[0].type.element
        element = self._element(source)
        if name == "bitcast":
            return f"({self.type(target)}){operand}"
        if name in ("extf", "truncf") and not scalars.rounding_mode(op):
            if is_narrow_float(target):  # from f64 it would round twice
                return None if source == F64 else _rounded(_widened(operand, source), target)
            return f"convert<{c_type(target)}>({_widened(operand, source)})"
        if name == "fptosi" and target != I1:
            whole = SIGNED[max(dtype_of(target).itemsize, 4)]
            return self._resized(f"convert<{whole}>({_widened(operand, source)})", whole, c_type(target))
        if name in ("extui", "index_castui", "uitofp"):
            element = UNSIGNED[ITEMSIZES[element]]
            operand = f"({self._vector_of(element)})" + (f"(-{operand})" if source == I1 else operand)
        elif name not in ("extsi", "trunci", "index_cast", "sitofp"):
            return None
        if not target.is_float:
            return None if target == I1 else self._resized(operand, element, c_type(target))
        if source.bits <= 16:
            operand = self._resized(operand, element, "int")
        elif is_narrow_float(target):
            return None
        return _rounded(f"convert<{'double' if target == F64 else 'float'}>({operand})", target)


def takes_scalars(op: ScalarOp) -> bool:
    """Whether C++ itself spreads a scalar operand over the lanes."""
    return scalars.mnemonic(op) in _TAKE_SCALARS and op.result.type.element.bits > 16


def on_a_cpu(op: ScalarOp, operands: Sequence[str]) -> list[str]:
    """As `scalars.expressions`."""
    name, type = scalars.mnemonic(op), op.results[0].type.element
    if name not in _OWN_FUNCTIONS:
        return scalars.expressions(op, operands)
    computes_in = c_type(F64 if type == F64 else F32)
    return [scalars.rounded_to(type, f"vector_{name}(as_vector<{computes_in}>({operands[0]}))[0]")]


def _is_odd(type: Type) -> bool:
    """An integer that is not kept as a signed one of just its width, such as an i4."""
    return not type.is_float and type != I1 and bool(spare_bits(type) or c_type(type).startswith("unsigned"))


def _widened(vector: str, type: Type) -> str:
    return f"from_{c_type(type)}({vector})" if is_narrow_float(type) else vector


def _rounded(vector: str, type: Type) -> str:
    return f"to_{c_type(type)}({vector})" if is_narrow_float(type) else vector
