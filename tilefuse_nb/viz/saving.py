"""Files: one view as SVG, PNG or PDF, the scrubber as a GIF, and the whole explorer as a page that needs no kernel."""

from __future__ import annotations

import gzip
import io
import json
from base64 import b64encode
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from PIL import Image

from tilefuse_nb.errors import Error
from tilefuse_nb.viz import web
from tilefuse_nb.viz.choice import NEW_STEP, VIEWS, Choice
from tilefuse_nb.viz.figure import figure_of, pixels, rendered
from tilefuse_nb.viz.pages import Book, Page
from tilefuse_nb.viz.scene import VALUE, Patch

_FRAMES = 64  # a longer run is shown at even intervals
_PAGES, _PAGE_BYTES = 300, 12_000_000  # in one HTML file, before they are compressed to about a tenth


def contents(book: Book, choice: Choice, format: str, theme: str) -> bytes:
    if format == "html":
        return _html(book, choice).encode()
    if format == "gif":
        return _gif(book, choice._replace(view="tiles"), theme)
    return rendered(figure_of(Page(book, choice).scene, theme), format)


def _moments(page: Page) -> list[int]:
    last = next((control.most for control in page.scene.controls if control.kind == "player"), 0)
    frames = min(last + 1, _FRAMES)
    return [frame * last // (frames - 1) for frame in range(frames)] if last else []


def _gif(book: Book, choice: Choice, theme: str) -> bytes:
    if not (moments := _moments(Page(book, choice))):
        hint = "Pick an op that is inside an scf.for, or save a PNG."
        raise Error("there is nothing to animate: the op has no loop that runs in order", hint=hint)
    figures = (figure_of(Page(book, choice._replace(time=time)).scene, theme) for time in moments)
    drawn = [pixels(figure) for figure in figures]
    size = max(image.width for image in drawn), max(image.height for image in drawn)
    frames, file = [Image.new("RGB", size, drawn[0].getpixel((0, 0))) for _ in drawn], io.BytesIO()
    for frame, image in zip(frames, drawn):
        frame.paste(image)
    frames[0].save(file, "gif", save_all=True, append_images=frames[1:], duration=max(120, 3000 // len(frames)), loop=0)
    return file.getvalue()


def _patched(choice: Choice, patch: Patch, value: int = 0) -> Choice:
    return choice._replace(**json.loads(json.dumps(patch).replace(json.dumps(VALUE), str(value))))


def _clicks(page: Page) -> Iterator[Patch]:
    yield from (row.pick for row in (*page.nest, *page.script) if row.pick)
    yield from (patch for control in page.scene.controls for _, patch in control.options)
    yield from (control.patch for control in page.scene.controls if control.kind == "button" and control.patch)
    yield from (spot.pick for spot in page.scene.spots if spot.pick)


def _worth_saving(book: Book, opening: Choice) -> Iterator[Choice]:
    """Choices in the order in which a reader is likely to want them."""
    plain = Choice(step=opening.step, sizes=opening.sizes, roofline=opening.roofline)
    yield opening
    yield from (views := [plain._replace(view=view) for view in VIEWS])
    yield from (_patched(plain, {"view": "steps", "step": n}) for n in range(len(book.history.stages))[-_PAGES // 4 :])
    for start in (opening, plain):  # coarse to fine, in case the room runs out
        moments = _moments(Page(book, start))
        yield from (start._replace(time=time) for stride in (8, 4, 2, 1) for time in moments[::stride])
    yield from (view._replace(shows_ir=True) for view in views)
    for number, stage in enumerate(book.history.stages[-12:], max(len(book.history.stages) - 12, 0)):
        yield from (_patched(view, {**NEW_STEP, "step": number}) for view in views)
        yield from (plain._replace(view="steps", step=number, rewrite=n) for n in range(len(stage.rewrites))[:30])
    # One click on each view, then the next on each, so that a view with many tiles does not use up the room.
    clicks = [[_patched(start, patch) for patch in _clicks(Page(book, start))] for start in (opening, *views)]
    for turn in range(max(map(len, clicks))):
        yield from (each[turn] for each in clicks if turn < len(each))


def _html(book: Book, opening: Choice) -> str:
    pages: dict[str, Mapping[str, Any]] = {}
    room = _PAGE_BYTES
    for choice in _worth_saving(book, opening):
        if (key := json.dumps(choice)) not in pages:
            data = Page(book, choice).data()
            packed = b64encode(gzip.compress(text := web.to_json(data).encode(), 6, mtime=0)).decode()
            pages[key], room = {"choice": data["choice"], "packed": packed}, room - len(text)
        if room < 0 or len(pages) == _PAGES:
            break
    saved = json.dumps({"looks": web.LOOKS, "pages": list(pages.values())}).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>{escape(Page(book, opening).scene.title)}</title>
<link rel="icon" href="data:,">
<style>body {{ max-width: 1120px; margin: 16px auto; padding: 0 12px; }}
{web.stylesheet()}</style>
<main></main>
<script type="application/json" id="saved">{saved}</script>
<script type="module">{web.script("saved.js")}
showSaved(document.querySelector("main"), JSON.parse(document.getElementById("saved").textContent));
</script>
</html>
"""
