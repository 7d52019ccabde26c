"""Files: one view as SVG, PNG or PDF, the scrubber as a GIF, and the whole explorer as a page that needs no kernel."""

from __future__ import annotations

import io
from html import escape

from tilefuse_nb.errors import Error
from tilefuse_nb.viz import web
from tilefuse_nb.viz.archive import Archive, moments
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.history import History
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.svg import svg_of


def contents(history: History, choice: Choice, format: str, theme: str) -> bytes:
    if format == "html":
        return _html(history, choice).encode()
    if format == "svg":
        return svg_of(Page(history, choice).scene, theme).encode()
    if format == "gif":
        return _gif(history, choice._replace(view="tiles"), theme)
    from tilefuse_nb.viz.figure import figure_of, rendered

    return rendered(figure_of(Page(history, choice).scene, theme), format)


def _gif(history: History, choice: Choice, theme: str) -> bytes:
    from PIL import Image

    from tilefuse_nb.viz.figure import figure_of, pixels

    controls = Page(history, choice).scene.controls
    if not (times := moments(next((control.most for control in controls if control.kind == "player"), 0))):
        hint = "Pick an op that is inside an scf.for, or save a PNG."
        raise Error("there is nothing to animate: the op has no loop that runs in order", hint=hint)
    figures = (figure_of(Page(history, choice._replace(time=time)).scene, theme) for time in times)
    drawn = [pixels(figure) for figure in figures]
    size = max(image.width for image in drawn), max(image.height for image in drawn)
    frames, file = [Image.new("RGB", size, drawn[0].getpixel((0, 0))) for _ in drawn], io.BytesIO()
    for frame, image in zip(frames, drawn):
        frame.paste(image)
    frames[0].save(file, "gif", save_all=True, append_images=frames[1:], duration=max(120, 3000 // len(frames)), loop=0)
    return file.getvalue()


def _html(history: History, opening: Choice) -> str:
    saved = web.to_json(Archive(history, opening).data()).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>{escape(Page(history, opening).scene.title)}</title>
<link rel="icon" href="data:,">
<style>body {{ max-width: 1120px; margin: 16px auto; padding: 0 12px; }}
{web.stylesheet()}</style>
<main></main>
<script type="application/json" id="saved">{saved}</script>
<script type="module">{web.script("archive.js", "saved.js")}
showSaved(document.querySelector("main"), JSON.parse(document.getElementById("saved").textContent));
</script>
</html>
"""
