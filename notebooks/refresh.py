"""Run each notebook and save it as it is committed: with text and PNG outputs, and no widgets."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tilefuse_nb.viz import WIDGET_VIEW

FOLDER = Path(__file__).parent

for path in sorted(FOLDER.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
    client.execute(cwd=FOLDER)
    # A widget without its kernel shows as an error, and would hide the PNG.
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET_VIEW, None)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    nbformat.write(notebook, path)
    print(f"refreshed {path.name}")
