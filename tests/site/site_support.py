"""A built site on localhost, in a subfolder, and pages of it in a Chromium that reaches nothing else."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from lab_support import IS_IDLE, PATIENCE

CELLS = "jupyterapp.shell.currentWidget.content.model.toJSON().cells"


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served(root):
    """The address of `root`, on a server that sends no special header."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def student(chromium):
    """A browser profile with nothing cached or stored."""
    with chromium.new_context(viewport={"width": 1400, "height": 1000}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        yield context


def open_notebook(page, site, name):
    page.goto(f"{site}lab/index.html?path={name}")
    wait_for_kernel(page)


def wait_for_kernel(page):
    page.wait_for_function(IS_IDLE)


def run_cells(page, numbers=None):
    """One by one, as Shift+Enter does, and so past a cell that fails. Returns all the notebook's cells."""
    page.evaluate(
        """async numbers => {
          const notebook = jupyterapp.shell.currentWidget.content;
          for (const number of numbers ?? notebook.widgets.keys()) {
            notebook.activeCellIndex = number;
            if (notebook.activeCell.model.type === "code") await jupyterapp.commands.execute("notebook:run-cell");
          }
        }""",
        numbers,
    )
    return page.evaluate(CELLS)


def add_cell(page, text):
    """At the end. Returns its number."""
    return page.evaluate(
        """source => {
          const model = jupyterapp.shell.currentWidget.content.model.sharedModel;
          model.addCell({ cell_type: "code", source, metadata: { trusted: true } });
          return model.cells.length - 1;
        }""",
        text,
    )


def run_new_cell(page, text):
    """Returns what it says. It must not fail."""
    cell = run_cells(page, [number := add_cell(page, text)])[number]
    assert not errors_in(cell), text_of(cell)
    return text_of(cell)


def errors_in(cell):
    return [output for output in cell.get("outputs", ()) if output["output_type"] == "error"]


def text_of(cell):
    parts = (
        output.get("text") or "\n".join(output.get("traceback", ())) or output.get("data", {}).get("text/plain", "")
        for output in cell.get("outputs", ())
    )
    return "\n".join("".join(part).rstrip() for part in parts)


def run_unseen(page, name):
    """A notebook's code cells as the site serves them, and after a run in a new kernel. Showing them takes as long."""
    return page.evaluate(
        """async path => {
          const { contents, kernels } = jupyterapp.serviceManager;
          const { cells } = (await contents.get(path, { content: true })).content;
          const saved = cells.filter(cell => cell.cell_type === "code");
          const [kernel, fresh] = [await kernels.startNew({ name: "python" }), []];
          kernel.registerCommTarget("jupyter.widget", () => {});
          for (const { source } of saved) {
            const [run, outputs] = [kernel.requestExecute({ code: source }), []];
            run.onIOPub = ({ header: { msg_type: type }, content }) => {
              const [last, id] = [outputs.at(-1), content.transient?.display_id];
              if (type === "update_display_data") outputs.find(o => o.transient?.display_id === id).data = content.data;
              else if (type === "stream" && last?.name === content.name) last.text += content.text;
              else if (/stream|error|_result|display_data/.test(type)) outputs.push({ output_type: type, ...content });
            };
            await run.done;
            fresh.push({ outputs });
          }
          await kernel.shutdown();
          return [saved, fresh];
        }""",
        name,
    )
