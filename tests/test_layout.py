"""The rules of the source's layout. `lint-imports` holds the order of the folders."""

import ast
import graphlib
from collections import Counter
from functools import cache
from pathlib import Path

import tilefuse_nb
from tilefuse_nb.ir.dialects import OPS

PACKAGE = Path(tilefuse_nb.__file__).parent
FILES = sorted(PACKAGE.rglob("*.py"))


@cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def imports(path, modules):
    """Those in a function or under TYPE_CHECKING too."""
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                yield inner if (inner := f"{node.module}.{alias.name}") in modules else node.module


def spelt_op_names(path):
    """The string literals that are an op's name, or its dialect with the dot and any start of the rest."""
    docstrings = {node.value for node in nodes(path) if isinstance(node, ast.Expr)}
    texts = {node.value for node in nodes(path) if isinstance(node, ast.Constant) and node not in docstrings}
    dotted = [text for text in texts if isinstance(text, str) and "." in text]
    return sorted(text for text in dotted if any(name.startswith(text) for name in OPS))


def test_no_modules_import_each_other():
    modules = {module_name(path): path for path in FILES}
    graph = {name: set(imports(path, modules)) & modules.keys() for name, path in modules.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # its error names the cycle
    assert order.index("tilefuse_nb.ir.nodes") < order.index("tilefuse_nb.api")


def test_at_most_twelve_files_outside_the_ir_spell_the_name_of_an_op():
    assert "scf.forall" in spelt_op_names(PACKAGE / "ir/dialects/scf.py")
    outside = [path for path in FILES if not path.is_relative_to(PACKAGE / "ir")]
    spelling = {module_name(path): names for path in outside if (names := spelt_op_names(path))}
    assert len(spelling) <= 12, spelling


def test_no_folder_has_more_than_twenty_modules():
    sizes = Counter(path.parent for path in FILES if path.name != "__init__.py")
    assert not {folder: size for folder, size in sizes.items() if size > 20}
