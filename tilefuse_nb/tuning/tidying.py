"""The steps that bring a function into shape before it is cut into kernels. Each stays only if it helps."""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.dialects.linalg import FillOp, GenericOp, SoftmaxOp
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.tuning.nests import Nest, Sizes
from tilefuse_nb.tuning.paragraphs import Paragraph


class Tidied:
    def __init__(self, program: Program, name: str, sizes: Sizes) -> None:
        self.program, self._name, self._sizes = program, name, sizes
        self.paragraph, self.steps = Paragraph(""), 0
        self.scope = "%root"  # the handle that holds the function
        if self.function.find(CallOp):
            self._try("Put each call's body in its place.", 'apply_registered_pass "inline" to %root', is_needed=True)
        if self.function.find(SoftmaxOp):
            found = f'%softmaxes = match ops{{["{SoftmaxOp.name}"]}} in %root'
            self._try("Spell softmax out as its maximum, sum and division.", found, "decompose_interface %softmaxes")
        self._try("Drop the loops of size 1.", 'apply_registered_pass "linalg-fold-unit-extent-dims" to %root')
        fusion = 'apply_registered_pass "linalg-fuse-elementwise-ops" to %root'
        if names := sorted({f'"{op.name}"' for op in self._named_elementwise_ops()}):
            found = f"%named = match ops{{[{', '.join(names)}]}} in %root"
            self._try("Compute elementwise ops inside their users.", found, "generalize %named", fusion)
        self._try("Compute elementwise ops inside their users.", fusion)
        if len(self.program._module.find(FuncOp)) > 1:
            self.scope = "%function"
            self.paragraph.step(
                f'match ops{{["{FuncOp.name}"]}} attributes {{sym_name = "{name}"}} in %root', "function"
            )

    @property
    def function(self) -> FuncOp:
        return choose_function(self.program._module, self._name)

    def _nests(self, function: Op) -> Iterator[Nest]:
        return (Nest(op, self._sizes) for op in function.body if isinstance(op, LinalgOp) and op.results)

    def _named_elementwise_ops(self) -> list[Op]:
        named = (nest for nest in self._nests(self.function) if not isinstance(nest.op, GenericOp | FillOp))
        return [nest.op for nest in named if not _rereads(nest)]

    def _try(self, comment: str, *lines: str, is_needed: bool = False) -> None:
        try:
            after = self.program.transform("\n".join(lines))
        except Error:
            return
        functions = self.function, choose_function(after._module, self._name)
        old, new = ([(op.name, *(each.type for each in op.results)) for op in _working(f)] for f in functions)
        # What goes into the body of a product is computed again for each column, and of a pooling for each window.
        old_work, new_work = (sum(nest.instructions for nest in self._nests(f) if _rereads(nest)) for f in functions)
        if is_needed or (old != new and new_work <= old_work):
            self.program, self.steps = after, self.steps + len(lines)
            self.paragraph.say(comment)
            self.paragraph.lines += lines


def _rereads(nest: Nest) -> bool:
    has_windows = any(len(terms or ()) > 1 for access in nest.inputs for terms in access.subscripts)
    return nest.is_product or (has_windows and bool(nest.reducing))


def _working(function: Op) -> list[Op]:
    return [op for op in function.body if not isinstance(op, ConstantLike)]
