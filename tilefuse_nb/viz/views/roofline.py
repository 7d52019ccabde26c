"""A roofline: the most operations per second that a machine allows at each intensity. Both axes are logarithmic."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tilefuse_nb.viz.scene import Box, Label, Line, Mark, Rect, Scene
from tilefuse_nb.viz.wording import amount

_TOP, _WIDTH, _HEIGHT = 40, 220, 170
_BOTTOM = _TOP + _HEIGHT
MARGIN = 62  # left of the frame


class Roofline:
    def __init__(self, left: float, machine: Sequence[float], intensities: Sequence[float]) -> None:
        """`machine` is the peak in Gop/s and the bandwidth in GB/s. The axes grow to hold the intensities."""
        self._left, self._right = left, left + _WIDTH
        self._peak, self._bandwidth = (max(giga, 1e-6) * 1e9 for giga in machine)
        self._ridge, shown = self._peak / self._bandwidth, [intensity for intensity in intensities if intensity]
        # The ends of the axes, as powers of ten.
        self._low = math.floor(math.log10(min([*shown, self._ridge / 3])))
        self._high = math.ceil(math.log10(max([*shown, self._ridge * 3])))
        self._floor = math.floor(math.log10(self._bandwidth) + self._low)
        self._ceiling = math.log10(self._peak) + 0.35

    def draw(self, scene: Scene) -> None:
        left, right = self._left, self._right
        scene.marks += [
            Label("title", (left, 13), "roofline"),
            Label("caption", (left, 28), "the most that each step could reach"),
            Box("frame", (left, _TOP, _WIDTH, _HEIGHT)),
            *self._grid(),
            Label("name", (left + _WIDTH / 2, _BOTTOM + 27), "operations per byte", "middle"),
            Label("upright", (left - 46, _TOP + _HEIGHT / 2), "operations per second", "middle"),
            Line("roof", [self._point(corner) for corner in (10.0**self._low, self._ridge, 10.0**self._high)]),
            Label("tick", (right - 4, _BOTTOM - 18), f"peak {amount(self._peak)}op/s", "end"),
            Label("tick", (right - 4, _BOTTOM - 6), f"memory {amount(self._bandwidth)}B/s", "end"),
        ]
        scene.add_group((left - MARGIN, 0, MARGIN + _WIDTH + 16, _BOTTOM + 34))

    def dot(self, intensity: float) -> Rect:
        x, y = self._point(intensity)
        return x - 5, y - 5, 10.0, 10.0

    def limit(self, intensity: float) -> str:
        bound = "memory" if intensity < self._ridge else "arithmetic"
        return f"{bound} limits it to {amount(self._speed(intensity))}op/s"

    def _grid(self) -> Iterator[Mark]:
        for power in range(self._low, self._high + 1, math.ceil((self._high - self._low) / 5)):
            x = self._point(10.0**power)[0]
            yield Line("grid", [(x, _TOP), (x, _BOTTOM)])
            yield Label("tick", (x, _BOTTOM + 12), f"{10.0**power:g}", "middle")
        for power in range(self._floor, math.floor(self._ceiling) + 1, math.ceil((self._ceiling - self._floor) / 6)):
            y = self._level(10.0**power)
            yield Line("grid", [(self._left, y), (self._right, y)])
            yield Label("tick", (self._left - 4, y + 3), amount(10.0**power), "end")

    def _speed(self, intensity: float) -> float:
        return min(self._peak, intensity * self._bandwidth)

    def _level(self, speed: float) -> float:
        return round(_TOP + _HEIGHT * (self._ceiling - math.log10(speed)) / (self._ceiling - self._floor), 1)

    def _point(self, intensity: float) -> tuple[float, float]:
        intensity = max(intensity, 10.0**self._low)
        across = _WIDTH * (math.log10(intensity) - self._low) / (self._high - self._low)
        return round(self._left + across, 1), self._level(self._speed(intensity))
