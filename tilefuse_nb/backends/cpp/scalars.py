"""The arith and math ops in C++: one row for each, with the meaning that interpreter/scalars.py gives it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from tilefuse_nb.interpreter.data import CannotRun, dtype_of
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.flags import ROUNDING_MODES
from tilefuse_nb.ir.dialects.scalar import CmpOp, FPowIOp, ScalarOp, SelectOp
from tilefuse_nb.ir.types import F32, F64, FLOAT_FORMATS, I1, Type, parse_type

C_TYPES = {  # by the name of NumPy's type
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float16": "half",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
}


@cache
def c_type(type: Type) -> str:
    return C_TYPES[dtype_of(type.element).name]


def _signed(type: Type) -> str:
    """The signed integer that holds this type's bits."""
    return c_type(parse_type(f"si{type.bits}"))


def _unsigned(type: Type) -> str:
    return c_type(parse_type(f"ui{type.bits}"))


def spare_bits(type: Type) -> int:
    """Of the C++ integer that holds this one: 4 for an i4."""
    return 8 * dtype_of(type).itemsize - type.bits


def is_narrow_float(type: Type) -> bool:
    return type.is_float and type.bits == 16


# Literals


def literal(value: float | int, type: Type) -> str:
    name, type = c_type(type), type.element
    if type == I1:
        return "true" if int(value) & 1 else "false"
    if name.startswith("unsigned"):
        return f"{int(value) % 2**type.bits}u"
    if not type.is_float:
        top = 1 << (type.bits - 1)
        number = (int(value) + top) % (2 * top) - top
        return f"({number + 1} - 1)" if number == -top and type.bits >= 32 else str(number)  # `-` applies to a literal
    with np.errstate(all="ignore"):
        rounded = np.array(value, np.float64).astype(dtype_of(type))
        exact = float(rounded)
    if math.isnan(exact) and rounded.tobytes() != np.array(math.nan).astype(rounded.dtype).tobytes():
        bits = int(rounded.view(f"i{rounded.itemsize}"))
        return f"bitcast<{name}, {_signed(type)}>({bits})"
    if math.isfinite(exact):
        text = repr(exact) if type == F64 else f"{np.float32(exact)!s}f"
        return f"{name}({text})" if is_narrow_float(type) else text
    text = "not_a_number()" if math.isnan(exact) else "-infinity()" if exact < 0 else "infinity()"
    return text if type == F32 else f"{name}({text})"


# Ops. In a row, {0} is the first operand, {T} the type that it computes in, and {f} the suffix of C's float functions.

_UNARY_LIBRARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 round "
    "sin sinh sqrt tan tanh trunc"
)
_ON_FLOATS = {
    **{name: name + "{f}({0})" for name in _UNARY_LIBRARY.split()},
    **{name: name + "<{T}>({0}, {1})" for name in ("maximumf", "minimumf", "maxnumf", "minnumf")},
    "addf": "{0} + {1}",
    "subf": "{0} - {1}",
    "mulf": "{0} * {1}",
    "divf": "{0} / {1}",
    "remf": "fmod{f}({0}, {1})",
    "negf": "-{0}",
    "absf": "fabs{f}({0})",
    "atan2": "atan2{f}({0}, {1})",
    "copysign": "copysign{f}({0}, {1})",
    "powf": "pow{f}({0}, {1})",
    "roundeven": "rint{f}({0})",
    "rsqrt": "1 / sqrt{f}({0})",
    "fma": "fma{f}({0}, {1}, {2})",
    "clampf": "minimumf<{T}>(maximumf<{T}>({0}, {1}), {2})",
    "sincos": "sin{f}({0}); cos{f}({0})",
    "isnan": "{0} != {0}",
    "isinf": "fabs{f}({0}) == infinity()",
    "isfinite": "fabs{f}({0}) < infinity()",
    "isnormal": "fabs{f}({0}) >= {tiny} && fabs{f}({0}) < infinity()",
}
_DIVISOR = "safe_divisor<{T}>({0}, {1})"
_ON_SIGNED = {
    "addi": "wrapping_add<{T}>({0}, {1})",
    "subi": "wrapping_sub<{T}>({0}, {1})",
    "muli": "wrapping_mul<{T}>({0}, {1})",
    "absi": "absi<{T}>({0})",
    "ipowi": "ipowi<{T}>({0}, {1})",
    "divsi": "{0} / " + _DIVISOR,
    "remsi": "{0} % " + _DIVISOR,
    "floordivsi": "floordiv({0}, " + _DIVISOR + ")",
    "ceildivsi": "ceildiv({0}, " + _DIVISOR + ")",
    "maxsi": "larger({0}, {1})",
    "minsi": "smaller({0}, {1})",
    "shrsi": "({T}){0} >> safe_shift<{T}>({1})",
    "mulsi_extended": "wrapping_mul<{T}>({0}, {1}); upper_product<{T}>({0}, {1})",
}
_ON_UNSIGNED = {
    "divui": "{0} / " + _DIVISOR,
    "remui": "{0} % " + _DIVISOR,
    "ceildivui": "ceildiv({0}, " + _DIVISOR + ")",
    "maxui": "larger({0}, {1})",
    "minui": "smaller({0}, {1})",
    "shli": "{0} << safe_shift<{T}>({1})",
    "shrui": "{0} >> safe_shift<{T}>({1})",
    "ctpop": "ctpop<{T}>({0})",
    "ctlz": "ctlz<{T}>({0})",
    "cttz": "cttz<{T}>({0})",
    "mului_extended": "wrapping_mul<{T}>({0}, {1}); upper_product<{T}>({0}, {1})",
    "addui_extended": "wrapping_add<{T}>({0}, {1}); wrapping_add<{T}>({0}, {1}) < {0}",
}
ON_BITS = {"andi": "{0} & {1}", "ori": "{0} | {1}", "xori": "{0} ^ {1}"}
_WITH_SPARE_BITS = {  # where the width matters, and C++ has no integer of just that width
    "ctlz": "ctlz<{T}>({0}) - {spare}",
    "cttz": "smaller(cttz<{T}>({0}), {bits})",
    "addui_extended": "0ull + {0} + {1}; (0ull + {0} + {1}) >> {bits}",
    **dict.fromkeys(
        ["mulsi_extended", "mului_extended"],
        "1ull * {0} * {1}; 1ull * upper_product<{T}>({0}, {1}) << {spare} | ({U})(1ull * {0} * {1}) >> {bits}",
    ),
}
ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOAT_PREDICATES = {  # with a NaN, every comparison of C++ is false but `!=`
    **{f"o{word}": f"{{0}} {sign} {{1}}" for word, sign in ORDERS.items()},
    "one": "{0} < {1} || {0} > {1}",
    "ord": "{0} == {0} && {1} == {1}",
    "ueq": "!({0} < {1} || {0} > {1})",
    "une": "{0} != {1}",
    "ult": "!({0} >= {1})",
    "ule": "!({0} > {1})",
    "ugt": "!({0} <= {1})",
    "uge": "!({0} < {1})",
    "uno": "{0} != {0} || {1} != {1}",
    "true": "true",
    "false": "false",
}


def mnemonic(op: ScalarOp) -> str:
    """Its name without the dialect, which is the key of its row."""
    return op.name.partition(".")[2]


def rounding_mode(op: ScalarOp) -> str:
    """Empty for the default, to nearest even."""
    mode = op.attributes.get("roundingmode")
    return ROUNDING_MODES[int(mode.value)] if isinstance(mode, Number) and mode.value else ""


def expressions(op: ScalarOp, operands: Sequence[str]) -> list[str]:
    """One for each result. Where MLIR gives poison, the value is arbitrary, but nothing traps."""
    name, source, target = mnemonic(op), op.inputs[0].type.element, op.results[0].type.element
    for value in (*op.inputs, *op.results):
        c_type(value.type)
    operands = [f"({operand})" if operand[0] == "-" and name == "negf" else operand for operand in operands]
    if name in _ON_FLOATS:
        return [rounded_to(target, text) for text in _on_floats(name, operands, source)]
    if name in _ON_SIGNED or name in _ON_UNSIGNED or name in ON_BITS:
        return _on_integers(op, name, operands)
    if isinstance(op, CmpOp) and op.on_floats:
        return [_FLOAT_PREDICATES[op.predicate].format(*operands)]
    if isinstance(op, CmpOp):
        return [_compare_integers(op.predicate, operands, source)]
    if isinstance(op, SelectOp):
        return [f"{operands[0]} ? {rounded_to(target, operands[1])} : {rounded_to(target, operands[2])}"]
    if isinstance(op, FPowIOp):
        exponent = _as_signed(operands[1], op.inputs[1].type.element)
        return [f"{c_type(target)}(pow(double({operands[0]}), double({exponent})))"]
    return [_conversion(op, name, operands[0])]


def rounded_to(type: Type, text: str) -> str:
    """Floats of 16 bits compute in float, and must round after each op."""
    return f"{c_type(type)}({text})" if is_narrow_float(type) else text


def _on_floats(name: str, operands: Sequence[str], type: Type) -> list[str]:
    is_double = type == F64 or (name == "fma" and is_narrow_float(type))  # a float would round the sum twice
    if is_double and type != F64:
        operands = [f"double({operand})" for operand in operands]
    elif is_narrow_float(type) and "{f}" in _ON_FLOATS[name]:
        operands = [f"float({operand})" for operand in operands]
    tiny = repr(FLOAT_FORMATS[type.text].least_normal)
    row = _ON_FLOATS[name].format(*operands, T="double" if is_double else "float", f="f" * (not is_double), tiny=tiny)
    return row.split("; ")


def _as_signed(operand: str, type: Type) -> str:
    """Read with a sign, an i1 that is true is -1."""
    return f"(-{operand})" if type == I1 else operand


def _as_unsigned(operand: str, type: Type) -> str:
    if type != I1 and spare_bits(type):
        return f"zero_extended<{_unsigned(type)}, {type.bits}>({operand})"
    return f"({_unsigned(type)}){operand}"


def _as_integer(text: str, type: Type) -> str:
    if type == I1:
        return f"(({text}) & 1) != 0"
    if spare_bits(type):
        return f"sign_extended<{c_type(type)}, {type.bits}>({text})"
    return f"({c_type(type)}){text}" if text.isidentifier() else f"({c_type(type)})({text})"


def _on_integers(op: ScalarOp, name: str, operands: Sequence[str]) -> list[str]:
    type = op.inputs[0].type.element
    if name in ON_BITS:
        return [ON_BITS[name].format(*operands)]
    is_signed, spare = name in _ON_SIGNED, spare_bits(type)
    row = (spare and _WITH_SPARE_BITS.get(name)) or (_ON_SIGNED if is_signed else _ON_UNSIGNED)[name]
    operands = [(_as_signed if is_signed else _as_unsigned)(operand, type) for operand in operands]
    computes_in = _signed(type) if is_signed else _unsigned(type)
    texts = row.format(*operands, T=computes_in, U=_unsigned(type), bits=type.bits, spare=spare).split("; ")
    if is_signed and type.bits in (32, 64):
        return texts
    return [_as_integer(text, result.type.element) for text, result in zip(texts, op.results)]


def _compare_integers(word: str, operands: Sequence[str], type: Type) -> str:
    if word[0] == "u":
        operands = [_as_unsigned(operand, type) for operand in operands]
    elif word[0] == "s":
        operands = [_as_signed(operand, type) for operand in operands]
    return f" {ORDERS[word[-2:]]} ".join(operands)


def _conversion(op: ScalarOp, name: str, operand: str) -> str:
    source, target = op.inputs[0].type.element, op.result.type.element
    if name == "bitcast":
        return f"bitcast<{c_type(target)}, {c_type(source)}>({operand})"
    if name in ("fptosi", "fptoui"):
        integer = _unsigned(target) if op.is_unsigned else _signed(target)
        return _as_integer(f"to_integer<{integer}, {'double' if source == F64 else 'float'}>({operand})", target)
    if name in ("extf", "truncf"):
        if mode := rounding_mode(op):
            return f"round_{mode}<{c_type(target)}, {_unsigned(target)}>({operand})"
        return f"{c_type(target)}({operand})"
    if name in ("extui", "index_castui", "uitofp"):
        operand = _as_unsigned(operand, source)
    elif name in ("extsi", "trunci", "index_cast", "sitofp"):
        operand = _as_signed(operand, source)
    else:
        raise CannotRun(f"cannot compile {op}: there is no C++ for it", op.location, "The `numpy` backend runs it.")
    if not target.is_float:
        return _as_integer(operand, target)
    if is_narrow_float(target):
        integer = _unsigned(source) if op.is_unsigned else _signed(source)
        wide = "float" if source.bits <= 16 else "double" if source.bits <= 32 else f"odd_double<{integer}>"
        operand = f"{wide}({operand})"
    return f"{c_type(target)}({operand})"


# What the expressions need around them


def _read_helpers() -> dict[str, str]:
    headers = [(files(__package__) / name).read_text().strip() for name in ("helpers.h", "simd.h", "cpu.h")]
    paragraphs = "\n\n".join(headers).split("\n\n")
    definition = re.compile(r"^(?:template <.*> )?struct (\w+)|inline [\w*]+ (\w+)\(", re.M)
    return {found[1] or found[2]: text for text in paragraphs if (found := definition.search(text))}


_HELPERS = _read_helpers()
_ARITIES = {
    **dict.fromkeys([*_UNARY_LIBRARY.split(), "fabs", "rint"], 1),
    **dict.fromkeys(["atan2", "copysign", "fmod", "pow"], 2),
    "fma": 3,
}
_LIBRARY = {
    name + suffix: f"{type} {name}{suffix}({', '.join([type] * arity)})"
    for name, arity in _ARITIES.items()
    for suffix, type in (("", "double"), ("f", "float"))
}


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"//.*", "", code)))


def declarations(code: str) -> str:
    """Of the C library's functions that the code calls. <math.h> would be slow to compile, and full of macros."""
    used = _words(code)
    return "".join(f'extern "C" {signature} noexcept;\n' for name, signature in _LIBRARY.items() if name in used)


def prelude(code: str, cuda: bool) -> str:
    """The helpers that the code uses, and those that they use."""
    used, needed = _words(code), list[str]()
    for name, text in reversed(_HELPERS.items()):
        if name in used:
            used |= _words(text)
            needed.insert(0, text + "\n")
    if cuda:
        return "\n".join(needed).replace("inline ", "__device__ inline ")
    return "\n".join(filter(None, [declarations(code), *needed]))


_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq
"""
_PREDEFINED = """
    threadIdx blockIdx blockDim gridDim warpSize dim3 shared_memory main std size_t memcpy memset malloc free printf
    pthread_create pthread_join assert offsetof errno linux unix i386 NULL NAN INFINITY va_arg va_copy va_end va_start
"""
RESERVED = frozenset([*_KEYWORDS.split(), *_PREDEFINED.split(), *_HELPERS, *_LIBRARY])
