"""Plants faults in rightly tiled random programs. The plain interpreter says which of them change the result.

python tests/checking/planted_faults.py 600           # how many programs
python tests/checking/planted_faults.py 100 lowered   # after mlir-opt has vectorized or bufferized them
"""

import random
import sys
from collections import Counter
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "fuzz", "interpreter")]  # for a run as a script

import numpy as np
from plain_interpreter import MeaninglessError, interpret
from plain_lowered import interpret_lowered
from random_payloads import random_payload
from random_steps import random_schedule
from support import mlir_each

import tilefuse_nb as tfn
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import UNIT, IntArray, Number
from tilefuse_nb.ir.dialects.affine import AffineApplyOp, AffineMapOp
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.memref import AllocOp, DeallocOp, MemRefCopyOp, StoreOp, SubViewOp
from tilefuse_nb.ir.dialects.scalar import AddFOp, ConstantOp, ExtFOp, MulFOp, SubFOp, TruncFOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceLike, ParallelInsertSliceOp
from tilefuse_nb.ir.dialects.vector import ConstantMaskOp, CreateMaskOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferWriteOp
from tilefuse_nb.ir.index import floordiv
from tilefuse_nb.ir.interfaces import LoopLike, Sizes
from tilefuse_nb.ir.nodes import values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX, parse_type

F32 = parse_type("f32")


def scheduled(seed):
    """A random f32 program with its inputs, before and after those steps of a random schedule that apply."""
    source = random.Random(seed)
    while (payload := random_payload(source)).element != "f32":
        pass
    before = after = tfn.parse(payload.text)
    next_step = random_schedule(source)
    while step := next_step(after):
        try:
            after = after.transform(step.script)
        except tfn.Error:
            continue
    numbers = np.random.default_rng(seed)
    return before, after, [numbers.uniform(-3, 3, shape).astype(np.float32) for shape in payload.shapes]


def change(op, group, axis, function, *others):
    """Replace one entry of a group by an affine function of it."""
    entries = list(getattr(op, group))
    given = [entries[axis], *others]
    inputs = [item for item in given if not isinstance(item, int)]
    new = function(*(item if isinstance(item, int) else dim(inputs.index(item)) for item in given))
    if inputs or isinstance(op, ForOp):
        apply = AffineApplyOp(inputs=inputs, map=AffineMap(len(inputs), (new,)), result_types=[INDEX])
        anchor = op.parent_op if isinstance(op, ParallelInsertSliceOp) else op
        new = anchor.block.insert(apply, anchor).result
        new.name = "planted"
    setattr(op, group, [*entries[:axis], new, *entries[axis + 1 :]])


def offset_off_by_one(source, ops):
    op = source.choice([op for op in ops if isinstance(op, SliceOp) and op.offsets])
    change(op, "offsets", source.randrange(len(op.offsets)), lambda offset: offset + source.choice([1, -1]))


def dropped_last_tile(source, ops):
    loop = source.choice([op for op in ops if isinstance(op, LoopLike) and op.upper])
    axis = source.randrange(len(loop.upper))
    change(loop, "upper", axis, lambda upper, step: upper - step, loop.step[axis])


def swapped_inserts(source, ops):
    """Two inserts trade their tiles, or one trades two of its offsets."""
    inserts = [op for op in ops if isinstance(op, InsertSliceLike)]
    pairs = [(a, b) for a in inserts for b in inserts if a.block is b.block and a.order < b.order]
    pairs = [(a, b) for a, b in pairs if a.source.type == b.source.type]
    if pairs := [(a, b) for a, b in pairs if b.source.is_visible_at(a)]:
        one, other = source.choice(pairs)
        one.source, other.source = other.source, one.source
    else:
        insert = source.choice([op for op in inserts if len(set(op.offsets)) > 1])
        insert.offsets = [*insert.offsets[1:], insert.offsets[0]]


def overlapping_tiles(source, ops):
    """Every slice at some moving offset is put at half of it."""
    offset = source.choice(
        [offset for op in ops if isinstance(op, InsertSliceLike) for offset in values_in(op.offsets)]
    )
    for op in [op for op in ops if isinstance(op, SliceOp) and offset in op.offsets]:
        change(op, "offsets", op.offsets.index(offset), lambda offset: floordiv(offset, 2))


def bounds_swapped(source, ops):
    """Two loops trade their upper bounds."""
    bounds = [(op, axis, upper) for op in ops if isinstance(op, LoopLike) for axis, upper in enumerate(op.upper)]

    def fits(loop, bound):
        return isinstance(loop, ForallOp) if isinstance(bound, int) else bound.is_visible_at(loop)

    pairs = [(a, b) for a in bounds for b in bounds if a[2] != b[2] and fits(a[0], b[2]) and fits(b[0], a[2])]
    one, other = source.choice(pairs)
    for (loop, axis, _), (*_, bound) in ((one, other), (other, one)):
        loop.upper = [*loop.upper[:axis], bound, *loop.upper[axis + 1 :]]


def type_narrowed(source, ops):
    """One op's result passes through 16 bits."""
    op = source.choice([op for op in ops if isinstance(op, AddFOp | MulFOp | SubFOp)])
    if op.result.type.is_tensor:
        raise IndexError
    short = TruncFOp(inputs=[op.result], result_types=[parse_type(source.choice(["f16", "bf16"]))])
    back = ExtFOp(inputs=[short.result], result_types=[op.result.type])
    op.result.replace_with(back.result, lambda user: user is not short)
    op.block.insert(short, op.block.insert(back, op.next))
    short.result.name, back.result.name = "short", "planted"


def guard_dropped(source, ops):
    """A clamp or a mask gives way to one of its operands, or the `min` of a last tile to the full size."""
    op = source.choice(
        [op for op in ops if op.name.startswith(("arith.m", "arith.select", "affine.m")) and "mul" not in op.name]
    )
    if isinstance(op, AffineMapOp):
        op.map = op.map.with_results([source.choice(op.map.results)])
    else:
        op.result.replace_with(source.choice(op.operands[-2:]))


def constant_changed(source, ops):
    """In its fourth digit."""
    op = source.choice([op for op in ops if isinstance(op, ConstantOp) and op.result.type == F32 and op.result.users])
    old = op.value.value
    op.value = Number.of(old * 1.001 if 0 < abs(old) < np.inf else np.clip(old, -1e4, 1e4) + 1e-3, F32)


FAULTS = [offset_off_by_one, dropped_last_tile, swapped_inserts, overlapping_tiles]
FAULTS += [bounds_swapped, type_narrowed, guard_dropped, constant_changed]


def mask_off_by_one(source, ops):
    op, step = (
        source.choice([op for op in ops if isinstance(op, CreateMaskOp | ConstantMaskOp)]),
        source.choice([1, -1]),
    )
    axis = source.randrange(op.result.type.rank)
    if isinstance(op, ConstantMaskOp):
        op.mask_dim_sizes = IntArray(size + step * (n == axis) for n, size in enumerate(op.mask_dim_sizes))
    else:
        change(op, "sizes", axis, lambda size: size + step)


def said_to_be_in_bounds(source, ops):
    op = source.choice([op for op in ops if isinstance(op, TransferOp) and not all(op.in_bounds)])
    op.given_in_bounds = (True,) * len(op.in_bounds)


def permutation_reversed(source, ops):
    op = source.choice([op for op in ops if isinstance(op, TransferOp) and len(set(op.permutation_map.results)) > 1])
    op.given_map = op.permutation_map.with_results(op.permutation_map.results[::-1])


def subview_off_by_one(source, ops):
    offset_off_by_one(source, [op for op in ops if isinstance(op, SubViewOp)])


def dropped(source, ops, kind):
    source.choice([op for op in ops if isinstance(op, kind) and not op.results]).erase()


def store_dropped(source, ops):
    dropped(source, ops, StoreOp | TransferWriteOp)


def copy_dropped(source, ops):
    dropped(source, ops, MemRefCopyOp)


def fill_dropped(source, ops):
    dropped(source, ops, FillOp)


def freed_early(source, ops):
    """Before the last op that has the buffer itself for an operand."""
    buffer = source.choice([op for op in ops if isinstance(op, AllocOp) and op.result.users]).result
    last = max((user.ancestor_in(buffer.block) for user in buffer.users), key=lambda op: op.order)
    last.block.insert(DeallocOp(memref=buffer), last)


def written_in_place(source, ops):
    """What the bufferizer copied before a write is written itself."""
    copies = (op for op in ops if isinstance(op, MemRefCopyOp) and op.target.made_by(AllocOp))
    copy = source.choice([op for op in copies if op.source.type == op.target.type])
    copy.target.replace_with(copy.source, lambda user: user.ancestor_in(copy.block).order > copy.order)


LOWERED_FAULTS = [mask_off_by_one, said_to_be_in_bounds, permutation_reversed, subview_off_by_one, store_dropped]
LOWERED_FAULTS += [copy_dropped, fill_dropped, freed_early, written_in_place]

HANDLE = "!transform.any_op"
BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
VECTORIZE = "--transform-interpreter", "--test-transform-dialect-erase-schedule"


def with_script(program, lines):
    head = f"transform.named_sequence @__transform_main(%root: {HANDLE} {{transform.readonly}})"
    match = f'%f = transform.structured.match ops{{["func.func"]}} in %root : ({HANDLE}) -> {HANDLE}'
    script = "\n".join([match, *lines, "transform.yield"])
    return f"module attributes {{transform.with_named_sequence}} {{\n{program}\n{head} {{\n{script}\n}}\n}}"


def to_vectors(program):
    step = "transform.structured.vectorize_children_and_apply_patterns %f {vectorize_padding}"
    return with_script(program, [f"%v = {step} : ({HANDLE}) -> {HANDLE}"])


def to_masked_vectors(program):
    """Each op of a static shape gets vectors that are a lane too long, if it can."""
    copy, lines = tfn.parse(str(program)), []
    for number, op in enumerate(copy._module.find(LinalgOp)):
        if (sizes := op.loop_sizes(Sizes.written())) and all(isinstance(size, int) for size in sizes):
            op.attributes[f"op{number}"] = UNIT
            lines += [
                f"transform.sequence %root : {HANDLE} failures(suppress) {{ ^bb0(%all: {HANDLE}):",
                f"%op = transform.structured.match attributes {{op{number}}} in %all : ({HANDLE}) -> {HANDLE}",
                f"transform.structured.vectorize %op vector_sizes {[size + 1 for size in sizes]} : {HANDLE} }}",
            ]
    lowering = f"transform.apply_patterns to %f {{ transform.apply_patterns.vector.lower_masked_transfers }} : {HANDLE}"
    return with_script(copy, [*lines, lowering])


FORMS = [
    (to_vectors, VECTORIZE),
    (str, (BUFFERIZE, "--canonicalize")),
    (to_masked_vectors, (*VECTORIZE, BUFFERIZE, "--cse")),
    (str, (BUFFERIZE, "--convert-linalg-to-loops", "--canonicalize")),
]


def lowered(cases):
    """Each is a seed, which picks the form, a program, its schedule and some inputs. MLIR lowers the schedule."""
    for number, (prepare, flags) in enumerate(FORMS):
        own = [case for case in cases if case[0] % len(FORMS) == number]
        texts = mlir_each([prepare(after) for _, _, after, _ in own], *flags) if own else []
        for (seed, before, _, inputs), text in zip(own, texts):
            yield from [(seed, before, tfn.parse(text), inputs)] if text else []


def mutant(program, fault, source):
    copy = tfn.parse(str(program))
    try:
        fault(source, list(copy._module.walk()))
        return tfn.parse(str(copy))
    except (IndexError, tfn.Error):  # there is no place for this fault, or the verifier sees it
        return None


def damage(expected, program, inputs, floor=1e-10):
    try:
        results = interpret_lowered(program, inputs)
    except MeaninglessError:
        return "meaningless"
    for want, got in zip(expected, results):
        if want.shape != got.shape or not (np.isclose(got, want, 1e-7, floor) | np.isnan(want)).all():
            return "changed"
    return "harmless"


def is_plain(program, inputs):
    """Whether the plain interpreter, which says what a fault does, has all of its ops."""
    try:
        interpret_lowered(program, inputs)
    except (AttributeError, KeyError, TypeError, ValueError, MeaninglessError):
        return False
    return True


def plant(seed):
    """For each fault that fits: its name, the damage, what the checker says, and the faulty program."""
    before, after, inputs = scheduled(seed)
    return plant_in(seed, before, after, inputs, FAULTS * is_plain(after, inputs))


def unharmed(source, ops):
    """MLIR's own result, which is not always right."""


def plant_lowered(cases):
    """As `plant`, each with its seed first."""
    for seed, before, after, inputs in lowered(cases):
        faults = [unharmed, *LOWERED_FAULTS] * is_plain(after, inputs)
        yield from ((seed, *row) for row in plant_in(seed, before, after, inputs, faults))


def plant_in(seed, before, after, inputs, faults):
    faulty = [(fault, mutant(after, fault, random.Random(seed))) for fault in faults]
    faulty = [(fault, program) for fault, program in faulty if program]
    expected = interpret(before, inputs) if faulty else None
    for fault, program in faulty:
        harm, verdict = damage(expected, program, inputs), tfn.check(before, program)
        if harm == "harmless" and verdict.findings:  # other inputs may show what these did not
            found = verdict.findings[0].inputs
            harm = damage(interpret(before, found), program, found, floor=0)
        yield fault.__name__, harm, verdict.findings[0].kind if verdict.findings else verdict.status, program


if __name__ == "__main__":
    counts, seeds = Counter(), range(int(sys.argv[1]))
    if "lowered" in sys.argv:
        rows = plant_lowered([(seed, *scheduled(seed)) for seed in seeds])
    else:
        rows = ((seed, *row) for seed in seeds for row in plant(seed))
    for seed, name, harm, said, _ in rows:
        counts[name, harm, said if said in ("same", "cannot tell") else "caught"] += 1
        if said == "cannot tell" or (said == "same") != (harm == "harmless"):
            print(f"seed {seed}: {name} is {harm}, and the checker says: {said}")
    for (name, harm, said), number in sorted(counts.items()):
        print(f"{name:20} {harm:12} {said:12} {number}")
