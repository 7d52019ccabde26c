import atexit
import gc
import hashlib
import pickle
import signal
import sys
from pathlib import Path

import pytest

from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.interpreter import execution
from tilefuse_nb.ir import new_context
from tilefuse_nb.ir.text.printer import print_op

# A job that a shell starts in the background ignores Ctrl-C, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# IR is many small objects in cycles. At Python's own thresholds, collecting takes a tenth of the tests' time.
gc.set_threshold(50_000, 20, 20)


@pytest.fixture
def fresh_shell(tmp_path, monkeypatch):
    """IPython in an empty folder, without the extension."""
    from IPython.core.interactiveshell import InteractiveShell  # a GPU machine may lack it
    from traitlets.config import Config

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    atexit.unregister(shell.atexit_operations)  # or each test's shell would run a full collection at the exit
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture
def no_proofs(monkeypatch):
    """For a test of what a check does when it has to run the programs."""
    monkeypatch.setattr("tilefuse_nb.limits.PROOF_SECONDS", 0)


@pytest.fixture(autouse=True)
def definitions_end_with_the_test():
    with new_context():
        yield


def pytest_collection_modifyitems(items):
    """Workers take whole files in this order. The site's take longest, and one worker would be left alone with them."""
    items.sort(key=lambda item: item.path.parent.name != "site")


def pytest_collection_finish():
    """Or each full collection would walk the thousands of tests and all that they imported."""
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--record-programs", type=Path, metavar="FOLDER", help="for backends/backend_campaign.py")


@pytest.fixture(autouse=True)
def recording(request, monkeypatch):
    """Saves each program that runs on NumPy, with the first small inputs that it ran on."""
    folder, call = request.config.getoption("record_programs", None), execution.call

    def call_and_save(machine, function, data):
        arguments = [each.array.astype(execution.dtype_of(to.type)) for each, to in zip(data, function.body.arguments)]
        results, text = call(machine, function, data), print_op(module_of(function))
        name = function.sym_name
        path = folder / hashlib.sha256(f"{name} {text}".encode()).hexdigest()[:16]
        if not path.exists() and sum(array.size for array in arguments) < 10**6:
            path.write_bytes(pickle.dumps((text, name, arguments)))
        return results

    if folder:
        folder.mkdir(exist_ok=True)
        monkeypatch.setattr(execution, "call", call_and_save)
