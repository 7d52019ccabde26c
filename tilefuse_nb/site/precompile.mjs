// Under Node, has Pyodide write the bytecode of the modules that a page imports. Only that Python can.
// The arguments are Pyodide's folder, and one that holds `stdlib` and `packages`, unpacked.
import { pathToFileURL } from "node:url";

const [runtime, unpacked] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(`${runtime}/pyodide.mjs`).href);
const pyodide = await loadPyodide();
pyodide.FS.mkdir("/unpacked");
pyodide.FS.mount(pyodide.FS.filesystems.NODEFS, { root: unpacked }, "/unpacked");
try {
  pyodide.runPython(`
import py_compile, site, sys, tarfile
from pathlib import Path

sys.path.append("/unpacked/packages")
import micropip, numpy.ma, numpy.random, piplite.piplite, tilefuse_nb.magics, tilefuse_nb.sweeping, pyodide_kernel

files = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
for file in files | set(map(str, Path("/unpacked/packages/tilefuse_nb").rglob("*.py"))):
    options = {"doraise": True, "invalidation_mode": py_compile.PycInvalidationMode.UNCHECKED_HASH}
    if file.endswith(".py") and file.startswith("/unpacked/packages"):
        py_compile.compile(file, dfile=file.replace("/unpacked/packages", site.getsitepackages()[0]), **options)
    elif file.endswith(".py") and ".zip/" in file:  # in a zip, bytecode lies beside its source
        source = "/unpacked/stdlib/" + file.partition(".zip/")[2]
        py_compile.compile(source, source + "c", file, **options)
`);
} catch (error) {
  console.error(error.message); // Node would print all of Pyodide's source, which is one line
  process.exitCode = 1;
}
