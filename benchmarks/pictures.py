"""How fast the explorer draws, in a real JupyterLab: `python benchmarks/pictures.py`. It needs Debian's Chromium.

The large matmul's peer is the same schedule on a small one: a picture's cost should not follow the problem's size.
Both run with --no-check. With the check, the large one is drawn first all the same, and then keeps the kernel busy.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
support = import_module("lab_support")

RUNS = 5
PROGRAM = """%%tileir {name} --view none
!m = tensor<{n}x{n}xf32>
func.func @main(%a: !m, %b: !m, %c: !m) -> !m {{
  %r = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  return %r : !m
}}"""
SCRIPT = """%%transform {name} -o tiled {flags}
%mm = match ops{{["linalg.matmul"]}} in %root
%block, %blocks = tile_using_forall %mm tile_sizes [{tile}, {tile}] (mapping = [#gpu.block<y>, #gpu.block<x>])
%step, %steps = tile_using_for %block tile_sizes [0, 0, 8]
tile_using_forall %step num_threads [{side}, {side}] (mapping = [#gpu.thread<y>, #gpu.thread<x>])"""
CELLS = {
    "load": "%load_ext tilefuse_nb",
    "course program": PROGRAM.format(name="course", n=96),
    "small program": PROGRAM.format(name="small", n=128),
    "large program": PROGRAM.format(name="large", n=4096),
    "course": SCRIPT.format(name="course", flags="--slider T=8:48:4", tile="${T}", side=4),
    "small": SCRIPT.format(name="small", flags="--no-check", tile=64, side=16),
    "large": SCRIPT.format(name="large", flags="--no-check", tile=64, side=16),
}

# Each of these returns milliseconds, up to the moment when the browser has laid out the result.
RUN_CELL = """async (cell, number) => {
  const [old, start] = [cell.querySelector("svg[role=group]"), performance.now()];
  jupyterapp.shell.currentWidget.content.activeCellIndex = number;
  jupyterapp.commands.execute("notebook:run-cell");
  while ([null, old].includes(cell.querySelector("svg[role=group]"))) await new Promise(requestAnimationFrame);
  cell.getBoundingClientRect();
  return performance.now() - start;
}"""
POINT = """(cell) => [...cell.querySelectorAll("[data-says], .tf-row")].map((target) => {
  const start = performance.now();
  target.dispatchEvent(new PointerEvent("pointerenter"));
  cell.getBoundingClientRect();
  return performance.now() - start;
})"""
SLIDE = """async (cell) => {
  const [old, start] = [cell.querySelector("svg[role=group]"), performance.now()];
  cell.querySelector(".noUi-handle").dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true}));
  while (cell.querySelector("svg[role=group]") === old) await new Promise(requestAnimationFrame);
  cell.getBoundingClientRect();
  return performance.now() - start;
}"""


def measure(page: Any, received: list[int]) -> None:
    cells = {name: page.locator(".jp-CodeCell").nth(number) for number, name in enumerate(CELLS)}
    support.run_all(page)
    cells["large"].locator("svg[role=group]").wait_for()
    drawn = {}
    for name in ("small", "large"):
        received.clear()
        times = []
        for _ in range(RUNS):
            times.append(cells[name].evaluate(RUN_CELL, list(CELLS).index(name)))
            time.sleep(0.3)
        drawn[name] = statistics.median(times)
        print(f"{name} matmul: the cell draws in {drawn[name]:.0f} ms, and sends {sum(received) / RUNS / 1e3:.0f} kB")
    print(f"  targets for the large one: 1000 ms and 1000 kB; large / small = {drawn['large'] / drawn['small']:.2f}")

    for view in ("Tiles", "Fusion", "Threads", "Memory", "Cost", "Steps"):
        start, explorer = time.perf_counter(), cells["large"].locator(".tf-explorer")
        explorer.get_by_role("tab", name=view).dispatch_event("click")
        cells["large"].locator(f'[data-view="{view.lower()}"][aria-busy="false"]').wait_for()
        opened, times = time.perf_counter() - start, sorted(cells["large"].evaluate(POINT))
        pointing = f"{statistics.median(times):.1f} ms, and {times[len(times) * 99 // 100]:.1f} at the 99th percentile"
        print(f"{view}: opens in {opened * 1e3:.0f} ms; pointing takes {pointing} (target: 16.7)")

    times = []
    for _ in range(2 * RUNS):
        times.append(cells["course"].evaluate(SLIDE))
        cells["course"].get_by_text("same values").filter(visible=True).first.wait_for()
        time.sleep(0.3)
    print(f"slider: redraws in {statistics.median(times):.0f} ms, and {max(times):.0f} at worst (target: 300)")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        support.write_notebook(Path(folder, "pictures.ipynb"), *CELLS.values())
        with support.lab(Path(folder)) as server:
            received: list[int] = []

            def count_bytes(socket: Any) -> None:
                socket.on("framereceived", lambda frame: received.append(len(frame)))

            measure(server.open("pictures.ipynb", on_socket=count_bytes), received)


if __name__ == "__main__":
    main()
