"""Run the notebooks that are named, or all, and save them as committed: with text and PNG outputs, and no widgets."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tilefuse_nb.course import STARTER
from tilefuse_nb.viz.explorer import WIDGET_VIEW

FOLDER = Path(__file__).parent
os.environ["TQDM_DISABLE"] = "1"  # on a slow machine, a progress bar would be one more output

for path in [Path(name) for name in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True)
    client.execute(cwd=path.parent)
    # A widget without its kernel shows as an error, and would hide the PNG.
    for cell in notebook.cells:
        if "answer" in cell.metadata.get("tags", ()):
            cell.metadata[STARTER] = cell.source
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET_VIEW, None)
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    nbformat.write(notebook, path)
    print(f"refreshed {path.name}")
