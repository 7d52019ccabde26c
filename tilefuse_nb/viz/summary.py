"""A scene in words, for terminals, screen readers and nbval."""

from __future__ import annotations

from tilefuse_nb.errors import count
from tilefuse_nb.viz.scene import Scene, readout, selected_tiles, slice_text

OTHER_OPS = 8


def summary(scene: Scene) -> str:
    lines = [scene["title"], *(f"  {level['title']}: {level['caption']}" for level in scene["levels"])]
    if scene["levels"]:
        tile = selected_tiles(scene)[-1]
        lines.append("  " + " ".join(readout(scene)))
        if tile["kind"] != "empty":
            for operand, bounds in zip(scene["operands"], tile["slices"]):
                lines.append(f"    {operand['role']} {operand['name']}{slice_text(operand, bounds)}")
    lines += [f"  {note}" for note in scene["notes"]]
    others = [choice["label"] for choice in scene["ops"] if choice["number"] != scene["op"]]
    lines += others[:OTHER_OPS]
    if len(others) > OTHER_OPS:
        lines.append(f"and {count(len(others) - OTHER_OPS, 'more op')}")
    return "\n".join(lines)
