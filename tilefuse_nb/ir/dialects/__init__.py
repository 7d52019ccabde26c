"""One module for each family of ops. Importing a module defines its ops."""

from tilefuse_nb.ir.dialects import affine, func, iree_gpu, linalg, packing, scalar, scf, tensor, transform_ops  # noqa: F401
