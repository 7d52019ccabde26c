"""Random steps that bufferize, and steps on buffers, for random_steps.py."""

from tilefuse_nb.ir.structured import LinalgOp

PATTERNS = (
    "fold_memref_alias_ops",
    "expand_strided_metadata",
    "alloc_to_alloca",
    "resolve_ranked_shaped_type_result_dims",
)
PASSES = ("buffer-deallocation-pipeline", "convert-linalg-to-loops", "buffer-loop-hoisting")


def on_buffers(s):
    return [op for op in s.program._module.find(LinalgOp) if op.is_on_buffers]


def handle(s, op):
    """An op with no result has no name, so it is picked by its place."""
    namesakes = [other for other in s.program._module.walk_inside_out() if other.name == op.name]
    (found,) = s.define(f'match ops{{["{op.name}"]}} in %root')
    parts = [f"{found}_{n}" for n, _ in enumerate(namesakes)]
    s.lines.append(f"{', '.join(parts)} = split_handle {found}")
    return parts[namesakes.index(op)]


def one_shot_bufferize(s):
    options = s.flag("bufferize_function_boundaries = true", 0.7) + s.flag("allow_return_allocs_from_loops = true", 0.3)
    options += [*s.flag('memcpy_op = "linalg.copy"', 0.2), "allow_unknown_ops = true"]
    return f"one_shot_bufferize {'layout{IdentityLayoutMap} ' * s.chance(0.5)}%root {{{', '.join(options)}}}"


def eliminate_empty_tensors(s):
    return f"{s.choose(['bufferization', 'structured'])}.eliminate_empty_tensors %root"


def bufferize_to_allocation(s):
    if op := s.target([op for op in s.ops if op in s.tileable + s.loops or op.name == "tensor.insert_slice"]):
        options = (
            s.flag("bufferize_destination_only", 0.4) + s.flag("emit_dealloc", 0.4) + s.flag("memory_space = 3", 0.3)
        )
        return f"bufferize_to_allocation {s.handle(op)} {{{', '.join(options)}}}"


def tile_buffers(s):
    if op := s.target([op for op in on_buffers(s) if op.structure.iterators]):
        if s.chance(0.6):
            return f"tile_using_for {handle(s, op)} tile_sizes {s.sizes(op, 0.5)}"
        return f"tile_using_forall {handle(s, op)} {s.choose(['tile_sizes', 'num_threads'])} {s.sizes(op, 0.1)}"


def promote(s):
    if op := s.target([op for op in on_buffers(s) if op.parent_op.name != "func.func"]):
        options = [
            flag
            for name in ("full_tiles_by_default", "alloca", "original_subview_size")
            for flag in s.flag(f"use_{name}", 0.4)
        ]
        options += s.flag(f"operands_to_promote = [{s.random.randrange(len(op.operands))}]", 0.3)
        return f"promote {handle(s, op)} {{{', '.join(options)}}}"


def convert_to_loops(s):
    if op := s.target(on_buffers(s)):
        return f"convert_to_loops {handle(s, op)}"


def tidy_buffers(s):
    if any(value.type.is_memref for op in s.ops for value in op.results):
        patterns = [f"apply_patterns to %root {{ transform.apply_patterns.memref.{name} }}" for name in PATTERNS]
        passes = [f'apply_registered_pass "{name}" to %root' for name in (*PASSES, "canonicalize")]
        return s.choose([*patterns, *passes, "erase_dead_alloc_and_stores %root"])


WRITERS = {
    one_shot_bufferize: 4,
    eliminate_empty_tensors: 1,
    bufferize_to_allocation: 2,
    tile_buffers: 20,
    promote: 20,
    convert_to_loops: 5,
    tidy_buffers: 20,
}
