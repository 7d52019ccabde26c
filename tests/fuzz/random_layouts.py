"""Random steps that pad and pack, for random_steps.py."""

SIZES = (0, 0, 1, 2, 2, 3, 4)
PATTERNS = ("linalg.decompose_pack_unpack", "linalg.decompose_pad", "tensor.fold_into_pack_and_unpack")


def named(s, *names):
    return [op for op in s.ops if op.name in names]


def sizes_for(s, op):
    return [s.choose(SIZES) for _ in op.structure.iterators]


def shuffled(s, count):
    return s.random.sample(range(count), count)


def pack(s):
    if op := s.target(s.structured):
        return f"transform.structured.pack {s.handle(op)} packed_sizes = {sizes_for(s, op)}"


def pack_greedily(s):
    if op := s.target([op for op in s.reductions if len(op.ins) == 2]):
        sizes = [s.choose(SIZES) for _ in range(3)]
        multiples = f" matmul_padded_sizes_next_multiple_of = {[0 if size else s.choose(SIZES) for size in sizes]}"
        options = f"matmul_packed_sizes = {sizes}{multiples * s.chance(0.4)} matmul_inner_dims_order = {shuffled(s, 3)}"
        return f"pack_greedily {s.handle(op)} {options}"


def pack_transpose(s):
    pairs = [(value.op, op) for op in s.structured for value in op.operands if value.op in named(s, "linalg.pack")]
    if pairs:
        pack, op = s.choose(pairs)
        orders = f"outer_perm = {shuffled(s, pack.source.type.rank)} inner_perm = {shuffled(s, len(pack.inner_tiles))}"
        return f"pack_transpose {s.handle(pack)} with_compute_op({s.handle(op)}) {orders}"


def lower_relayout(s):
    if op := s.choose(named(s, "linalg.pack", "linalg.unpack")):
        return f"lower_{op.name.removeprefix('linalg.')} {s.handle(op)}"


def relayout_patterns(s):
    if named(s, "linalg.pack", "linalg.unpack", "tensor.pad"):
        patterns = s.choose([*PATTERNS, "linalg.fold_pack_unpack_into_empty", "canonicalization"])
        return f"apply_patterns to %root {{ transform.apply_patterns.{patterns} }}"


def pad_tiling_interface(s):
    if op := s.target(s.structured):
        sizes = sizes_for(s, op)
        sizes = f"{sizes} pad_to_multiple_of" if s.chance(0.7) else [4 * size for size in sizes]
        return f"pad_tiling_interface {s.handle(op)} to padding_sizes {sizes}"


def hoist_pad(s):
    """Few programs have a pad in a loop, so this also makes one."""
    if pad := s.choose([op for op in named(s, "tensor.pad") if op.parent_op.name == "scf.for"]):
        handle, rank = s.handle(pad), pad.result.type.rank
    elif op := s.target(s.structured):
        sizes, number = s.sizes(op, 0.8), s.random.randrange(len(op.operands))
        (tile,) = s.define(f"tile_using_for {s.handle(op)} tile_sizes {sizes} interchange = {s.order(op)}")
        loops = f"padding_dimensions = {[loop for loop, size in enumerate(sizes) if size]}"
        (padded,) = s.define(f'pad {tile} {{{loops}, nofold_flags = {[1] * len(op.operands)}, copy_back_op = "none"}}')
        (handle,), rank = s.define(f"get_producer_of_operand {padded}[{number}]"), op.operands[number].type.rank
    else:
        return None
    return f"hoist_pad {handle} by {s.random.randint(1, 3)} loops" + f", transpose by {shuffled(s, rank)}" * s.chance(
        0.3
    )


def simplify_min_max(s):
    if op := s.choose(named(s, "affine.min", "affine.max")):
        return f"affine.simplify_min_max_affine_ops {s.handle(op)}"


WRITERS = {
    pack: 4,
    pack_greedily: 2,
    pack_transpose: 6,
    lower_relayout: 5,
    relayout_patterns: 5,
    pad_tiling_interface: 2,
    hoist_pad: 4,
    simplify_min_max: 1,
}
