"""A real kernel with a mock of `google.colab`, spoken to as a front end would. check_wheel.sh runs this too."""

import json
import os

import pytest
from jupyter_client.manager import start_new_kernel

PATIENCE = 120  # seconds; only a failure waits this long
VIEW, MANAGER = "application/vnd.jupyter.widget-view+json", "https://manager.invalid/manager.js"
MOCK = f"""import sys, types
output = sys.modules["google.colab.output"] = types.ModuleType("google.colab.output")
output._widgets = types.SimpleNamespace(_installed_url=None)
output.enable_custom_widget_manager = lambda: setattr(output._widgets, "_installed_url", {MANAGER!r})"""
LAYER = """%%tileir layer --view none
func.func @f(%a: tensor<8x4xf32>, %b: tensor<4x6xf32>, %c: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x4xf32>, tensor<4x6xf32>) outs(%c : tensor<8x6xf32>) -> tensor<8x6xf32>
  return %r : tensor<8x6xf32>
}"""
TILE = '\n%mm = match ops{["linalg.matmul"]} in %root\ntile_using_forall %mm tile_sizes [4, 0, ${K}]'
pytestmark = pytest.mark.slow


class FrontEnd:
    def __init__(self, client):
        self.client, self.widgets = client, {}

    def run(self, cell):
        return self._replies(self.client.execute(cell, stop_on_error=False))

    def tell(self, widget, **data):
        message = self.client.session.msg("comm_msg", {"comm_id": widget, "data": data})
        self.client.shell_channel.send(message)
        return self._replies(message["header"]["msg_id"])

    def newest(self, model):
        return [id for id, state in self.widgets.items() if state["_model_name"] == model][-1]

    def _replies(self, request):
        """Until the kernel is idle again. The widgets' states follow them."""
        contents = []
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") != request:
                continue
            contents.append(content := message["content"])
            if content.get("execution_state") == "idle":
                return contents
            if "comm_id" in content:
                self.widgets.setdefault(content["comm_id"], {}).update(content["data"].get("state", {}))


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("colab"))
    manager, client = start_new_kernel(startup_timeout=PATIENCE, cwd=folder, env=os.environ | {"IPYTHONDIR": folder})
    try:
        front_end = FrontEnd(client)
        for cell in (MOCK, "%load_ext tilefuse_nb\nimport tilefuse_nb as tfn\nK = 0", LAYER):
            assert not tracebacks(front_end.run(cell))
        yield front_end
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def tracebacks(replies):
    return ["\n".join(reply["traceback"]) for reply in replies if "traceback" in reply]


@pytest.mark.parametrize(
    "cell", [LAYER, "%%transform layer" + TILE, "%%transform layer --slider K" + TILE, "tfn.explore(layer)"]
)
def test_a_widget_asks_for_the_custom_widget_manager(colab, cell):
    (output,) = (reply for reply in colab.run(cell) if VIEW in reply.get("data", {}))
    assert output["data"][VIEW]["model_id"] in colab.widgets
    assert output["metadata"][VIEW] == {"colab": {"custom_widget_manager": {"url": MANAGER}}}


def test_the_explorer_turns_to_the_view_that_is_asked_for(colab):
    colab.run("%%transform layer" + TILE)
    explorer = colab.newest("AnyModel")
    choice = json.loads(colab.widgets[explorer]["page"])["choice"] | {"view": "cost"}
    replies = colab.tell(explorer, method="custom", content={"id": 7, "choice": choice})
    assert {"method": "custom", "content": {"id": 7, "error": ""}} in [reply.get("data") for reply in replies]
    assert json.loads(colab.widgets[explorer]["page"])["choice"]["view"] == "cost"


def test_a_slider_moves_the_verdict_and_the_picture(colab):
    colab.run("%%transform layer --force --slider K=0,2" + TILE)
    report, explorer = (colab.widgets[colab.newest(model)] for model in ("HTMLModel", "AnyModel"))
    assert "same values" in report["value"] and "racing elements" not in explorer["page"]
    colab.tell(colab.newest("SelectionSliderModel"), method="update", state={"index": 1})
    assert "parallel iterations race" in report["value"] and "racing elements" in explorer["page"]


@pytest.mark.parametrize(
    ("cell", "start"),
    [
        ("%%transform layer\ntile_usng_for %root", "<script>:2:1: error: "),
        ("tfn.parse('func.func @f(')", "<string>:1:14: error: "),
        (TILE, "error: this cell holds a script"),
    ],
)
def test_an_error_has_no_traceback(colab, cell, start):
    (shown,) = tracebacks(colab.run(cell))
    assert shown.startswith(start) and "Traceback" not in shown


def test_a_mark_knows_that_the_answers_cell_failed(colab):
    """Without cell ids, which not every front end sends."""
    mark = 'print(tfn.Exercise(layer, tfn.Goal("threads", equals=2)).mark(answer))'
    for script, has_failed in (TILE, False), (TILE.removesuffix("]"), True):
        colab.run("%%transform layer -o answer --view none" + script)
        assert ("failed when it last ran" in str(colab.run(mark))) == has_failed


def test_tab_completes_a_step(colab):
    cell = "%%transform layer\ntile_using_f"
    reply = colab.client.complete(cell, reply=True, timeout=PATIENCE)["content"]
    assert reply["matches"] == ["tile_using_for", "tile_using_forall"]
    assert cell[reply["cursor_start"] : reply["cursor_end"]] == "tile_using_f"
