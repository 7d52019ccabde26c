"""`sweep`: one script at many points. docs/sweeps.md is the manual."""

from tilefuse_nb.sweeping.driver import sweep

__all__ = ["sweep"]
