"""The stand-ins for IREE's ops are removed, and what is left is plain MLIR."""

from __future__ import annotations

from collections import Counter

from tilefuse_nb.errors import Error, Note, count
from tilefuse_nb.ir.attributes import Attribute, Symbol
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.gpu import as_gpu_mapping
from tilefuse_nb.ir.dialects.memref import AssumeAlignmentOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ScalarOp
from tilefuse_nb.ir.iree import stand_ins
from tilefuse_nb.ir.iree.dispatches import replace, size_of, unwrap_dispatch
from tilefuse_nb.ir.iree.launches import Launch, state_sizes
from tilefuse_nb.ir.iree.stand_ins import StandIn
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import FunctionType
from tilefuse_nb.ir.verifier import types_of, verify, verify_form

_RUNTIME_ATTRIBUTES = ("iree.abi.", "iree.reflection", "inlining_policy", "hal.", "stream.")
_RUNTIME_TYPES = ("!hal.", "!stream.")


def unwrap(module: Op) -> list[Note]:
    """Returns one note that says what was done, if anything was."""
    ops = list(module.walk())
    for op in ops:
        if isinstance(mapping := op.attributes.get("mapping"), tuple):
            op.attributes["mapping"] = as_gpu_mapping(mapping)
    if not any(isinstance(op, StandIn | Launch) for op in ops):
        return []
    unwrapper = _Unwrapper(ops)
    for op in ops:
        if isinstance(op, FuncOp) and op.regions:
            unwrapper.function(op)
    for op in ops:
        if isinstance(op, stand_ins.Dropped | stand_ins.Global | Launch):
            op.erase()
        elif isinstance(op, StandIn) and op.parent:
            raise Error("this op cannot stand here", op.location, "Paste the whole function that holds it.")
        elif isinstance(op, FuncOp | ModuleOp):
            op.attributes = _own_attributes(op.attributes)
    return [Note("note", unwrapper.report())]


def _own_attributes(attributes: dict[str, Attribute]) -> dict[str, Attribute]:
    return {name: value for name, value in attributes.items() if not name.startswith(_RUNTIME_ATTRIBUTES)}


class _Unwrapper:
    def __init__(self, ops: list[Op]) -> None:
        self.globals = {op.sym_name: op for op in ops if isinstance(op, stand_ins.Global)}
        self.called = {str(op.attributes.get("callee")) for op in ops if isinstance(op, CallOp)}
        self.names = {op.attributes.get("sym_name") for op in ops if isinstance(op, FuncOp)}
        self.dropped = [op.what for op in ops if isinstance(op, stand_ins.Dropped) and op.what]
        self.launches = [op for op in ops if isinstance(op, Launch)]
        self.arguments, self.results = Counter[str](), Counter[str]()

    def function(self, function: FuncOp) -> None:
        body, ops = function.body, list(function.walk())
        state_sizes(function, self.launches, any(isinstance(op, stand_ins.PushConstant) for op in ops))
        if not any(isinstance(op, StandIn) for op in ops):
            return
        verify_form(function)
        for op in ops:
            if isinstance(op, ScalarOp | ConstantOp):  # unwrapping looks into these
                verify(op)
        before = list(body.arguments)
        for op in ops:
            self._remove(op, body)
        if any(isinstance(op, stand_ins.Binding | stand_ins.Access | stand_ins.PushConstant) for op in ops):
            bound, written = unwrap_dispatch(body, ops)
            self.arguments["binding"] += bound
            self.results["written binding"] += written
        self._add_weights(body, [op for op in ops if isinstance(op, stand_ins.Weight)])
        body.arguments[:] = [a for a in body.arguments if a.users or not a.type.text.startswith(_RUNTIME_TYPES)]
        self._settle_signature(function, before)

    def _remove(self, op: Op, body: Block) -> None:
        match op:
            case stand_ins.Import():
                self._import(op, body)
            case stand_ins.Identity():
                self.results["export"] += isinstance(op, stand_ins.Export)
                replace(op, op.inputs)
            case AssumeAlignmentOp():
                replace(op, op.operands)
            case stand_ins.Size():
                replace(op, [size_of(op.view, op.dimension[0], op, op.result.name)])
            case stand_ins.Yield() if isinstance(op.parent_op, stand_ins.Region) and not op.next:
                region, results = op.parent_op, op.operands
                op.erase()
                for inner in list(region.body):
                    region.block.insert(inner.detach(), before=region)
                replace(region, results)

    def _import(self, op: stand_ins.Import, body: Block) -> None:
        (view,) = op.inputs
        if view.owner is not body or (view.type.is_tensor and view.type != op.result.type):
            raise Error(f"only an argument can be imported, and as one type; {view} cannot", op.location)
        self.arguments["import"] += not view.type.is_tensor
        view.type = op.result.type
        replace(op, [view])

    def _add_weights(self, body: Block, ops: list[stand_ins.Weight]) -> None:
        """A constant whose elements are not in the text can only be given by the caller."""
        loaded: dict[str, Value] = {}
        for op in ops:
            name, known = op.sym_name, self.globals.get(op.sym_name)
            if name and (known.is_mutable if known else not op.is_immutable):
                hint = "Export the model with its state as inputs and outputs."
                raise Error(
                    f"the global {Symbol(name)} may change between calls, which is not supported", op.location, hint
                )
            if known and known.value is not None:
                op.become(ConstantOp).attributes = {"value": known.value}
                continue
            if not name or name not in loaded:
                loaded[name] = body.add_argument(op.result.type, op.result.name)
                self.arguments["elided constant"] += 1
            replace(op, [loaded[name]])

    def _settle_signature(self, function: FuncOp, before: list[Value]) -> None:
        name, body = function.sym_name, function.body
        if str(Symbol(name)) in self.called and body.arguments != before:
            hint = "Print the IR with its constants, or inline the calls first."
            raise Error(f"{function} is called, so what it lacks cannot become an argument", function.location, hint)
        if name.removesuffix(stand_ins.ASYNC) not in self.names:
            function.sym_name = name.removesuffix(stand_ins.ASYNC)
        stated = function.function_type.results
        results = tuple(types_of(body.yielded))
        is_plain = len(stated) == len(results) and not any(type.text.startswith("!hal.") for type in stated)
        function.function_type = FunctionType(tuple(types_of(body.arguments)), stated if is_plain else results)
        function.arg_attrs = function.res_attrs = None

    def report(self) -> str:
        parts = [
            f"{' and '.join(count(n, noun) for noun, n in found.items())} became {role if found.total() > 1 else one}"
            for found, role, one in (
                (+self.arguments, "arguments", "an argument"),
                (+self.results, "results", "a result"),
            )
            if found
        ]
        if self.dropped:
            parts.append(f"dropped {' and '.join(dict.fromkeys(self.dropped))}")
        return f"unwrapped the compiler's dump: {'; '.join(parts) or 'util.func and the like became plain MLIR'}"
