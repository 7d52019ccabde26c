"""The flags after the operands of scalar ops: `fastmath<…>`, `overflow<…>`, `exact` and the rounding modes."""

from __future__ import annotations

from tilefuse_nb.ir.attributes import UNIT, Attribute, Number, Opaque, spell
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import I32
from tilefuse_nb.ir.verifier import invalid, listed

ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_SETS = {  # by attribute: the keyword, and the words that may stand between its brackets
    "fastmath": ("fastmath", ("none", "reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "fast")),
    "overflowFlags": ("overflow", ("none", "nsw", "nuw")),
}


def _attribute(name: str, text: str) -> Attribute | None:
    """The attribute of this name that `text` spells, if it spells one."""
    if name == "isExact":
        return UNIT if text == "exact" else None
    if name == "roundingmode":
        return Number.of(ROUNDING_MODES.index(text), I32) if text in ROUNDING_MODES else None
    return Opaque("#arith." + "".join(text.split())) if text.startswith(_SETS[name][0]) else None


def _spelling(op: Op, name: str) -> str:
    flag = op.attributes[name]
    if isinstance(flag, Number):
        return ROUNDING_MODES[int(flag.value)]
    if name == "isExact" or not isinstance(flag, Opaque):
        return "exact"
    is_default = flag.inner == "none" and op.name not in ("arith.extf", "arith.truncf")  # these two have no default
    return "" if is_default else flag.text.removeprefix("#arith.")


def flags_part(attributes: str) -> Part:
    """The flags that set the given attributes, each optional."""
    names = tuple(attributes.split())

    def read(cursor: Cursor, op: Op) -> None:
        for name in names if cursor.next.type != "COLON" else ():
            if flag := _attribute(name, cursor.next.text):
                op.attributes[name] = flag
                cursor.take()

    def write(printer: Printer, op: Op) -> str:
        return " ".join(_spelling(op, name) for name in names if name in op.attributes).strip()

    return Part(read, write, names)


def words_of(flags: Attribute | None) -> set[str]:
    return {word.strip() for word in flags.inner.split(",")} if isinstance(flags, Opaque) else set()


def verify_flags(op: Op) -> None:
    for name, (keyword, words) in _SETS.items():
        flag = op.attributes.get(name, Opaque(f"#arith.{keyword}<none>"))
        if not str(flag).startswith(f"#arith.{keyword}<") or not words_of(flag) or words_of(flag) - set(words):
            raise invalid(op, f"cannot take `{spell(flag)[:60]}`", f"The {keyword} flags are {listed(words)}.")
    mode = op.attributes.get("roundingmode", Number("0", I32))
    if not isinstance(mode, Number) or mode.type != I32 or mode.value not in range(len(ROUNDING_MODES)):
        raise invalid(op, f"has no rounding mode `{spell(mode)[:60]}`", f"The modes are {listed(ROUNDING_MODES)}.")
