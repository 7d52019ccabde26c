"""Your own transforms, rewrites and structured ops, defined in Python. docs/extending.md is the manual.

Only the names in `__all__` are public, and of the classes only the members that have no leading underscore.
"""

from tilefuse_nb.extending.editor import Editor
from tilefuse_nb.extending.ops import structured_op
from tilefuse_nb.extending.user_steps import rewrite, transform
from tilefuse_nb.extending.views import Op, Value, maximum, minimum

__all__ = ["Editor", "Op", "Value", "maximum", "minimum", "rewrite", "structured_op", "transform"]
