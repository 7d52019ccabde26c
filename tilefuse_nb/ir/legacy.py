"""TRANSITIONAL: the names that clients used before ops were classes. Delete this file once nothing imports it."""
# ruff: noqa
# mypy: ignore-errors

from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.context import meant_by
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.named_ops import NAMED_OPS
from tilefuse_nb.ir.dialects.scalar import CmpFOp, CmpIOp
from tilefuse_nb.ir.interfaces import Terminator
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.text import op_names

KINDS, RENAMED, OpKind = OPS, {}, type
Op.is_old = False
TERMINATORS = frozenset(name for name, kind in OPS.items() if issubclass(kind, Terminator))
STRUCTURED_OPS = frozenset(name for name, kind in OPS.items() if issubclass(kind, LinalgOp))
EXACT_SHAPE_OPS = ("linalg.map", "linalg.reduce", "linalg.transpose", "linalg.broadcast")
AFFINE_OPS = ("affine.apply", "affine.min", "affine.max", "affine.linearize_index", "affine.delinearize_index")
BARRIER_REGION = "iree_gpu.barrier_region"
PREDICATES = {"arith.cmpi": CmpIOp.predicates, "arith.cmpf": CmpFOp.predicates}
LOOPS, BOUND_GROUPS = ("scf.for", "scf.forall"), ("lower", "upper", "step")
INSERTS = ("tensor.insert_slice", "tensor.parallel_insert_slice")
EMPTIES = ("tensor.empty", "bufferization.alloc_tensor")
EXPAND, COLLAPSE = RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")
VIEWS = ("tensor.extract_slice", "tensor.cast", *RESHAPES, "tensor.reshape")
BOX_GROUPS = ("offsets", "sizes", "strides")


def legacy_op(name, groups=None, attributes=None, result_types=(), regions=(), location=None):
    op = OPS[name](attributes=attributes, result_types=result_types, regions=regions, location=location)
    for group, operands in (groups or {}).items():
        assert group in op.groups or not operands, (name, group)
        if operands:
            op.set(group, operands)
    return op


def _made_by(self, *kinds):
    kinds = tuple(OPS[kind] if isinstance(kind, str) else kind for kind in kinds if kind not in ("none", ""))
    return self.owner if isinstance(self.owner, kinds) else None


Value.made_by = _made_by
structure_of = lambda op: op.structure
carried = lambda op: op.iter_args
induction_variables = lambda op: op.induction_variables
bound_values = lambda op: op.bound_values
parallel_inserts = lambda op, dest=None: op.inserts(dest)
layout_of = lambda op: op.layout
predicate = lambda op: op.predicate
slice_dimensions = lambda op: op.kept_dimensions
tile_and_whole = lambda op: (op.tile, op.whole)
meaning = lambda op, entries: op.meaning(entries)
callee = lambda op, known=None: op.function(known)
structured_parent = lambda op: op.enclosing(LinalgOp)
kind_named = lambda name, in_script: (kind := current_context().op_named(name, in_script)) and meant_by(kind)
unknown_op = lambda *arguments: op_names.unknown_op(current_context(), *arguments)
define = verify_structured = define_transform = None
