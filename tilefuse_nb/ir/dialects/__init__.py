"""One module for each dialect, and a class for each op."""

from __future__ import annotations

from tilefuse_nb.ir.dialects import (
    affine,
    affine_loops,
    bufferization,
    func,
    gpu,
    iree_gpu,
    linalg,
    memref,
    packing,
    scalar,
    scf,
    scf_lowered,
    tensor,
    vector,
    vector_memory,
)
from tilefuse_nb.ir.dialects.transform import (
    buffer_ops,
    control_ops,
    form_ops,
    handle_ops,
    layout_ops,
    loop_ops,
    match_ops,
    rewriting_ops,
    tiling_ops,
    vector_ops,
)
from tilefuse_nb.ir.nodes import Op

_TRANSFORM = (control_ops, handle_ops, match_ops, tiling_ops, rewriting_ops, form_ops, layout_ops, loop_ops)
# An op is a class with a name, which its module holds either directly or in a list called ROWS.
OPS: dict[str, type[Op]] = {
    kind.name: kind
    for dialect in (
        func,
        scalar,
        affine,
        scf,
        iree_gpu,
        linalg,
        packing,
        tensor,
        bufferization,
        memref,
        vector,
        vector_memory,
        affine_loops,
        scf_lowered,
        gpu,
        *_TRANSFORM,
        buffer_ops,
        vector_ops,
    )
    for kind in (*vars(dialect).get("ROWS", ()), *vars(dialect).values())
    if isinstance(kind, type) and issubclass(kind, Op) and kind.name
}
