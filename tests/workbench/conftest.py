import pytest

from tilefuse_nb.extending.definitions import DEFINITIONS
from tilefuse_nb.ir.kinds import KINDS, RENAMED
from tilefuse_nb.passes.cleanup import PATTERNS
from tilefuse_nb.passes.script.interpreter import TRANSFORMS


@pytest.fixture(autouse=True)
def definitions_end_with_the_test():
    saved = [(table, dict(table)) for table in (DEFINITIONS, KINDS, RENAMED, PATTERNS, TRANSFORMS)]
    yield
    for table, entries in saved:
        table.clear()
        table.update(entries)
