"""The `cuda` and `cuda-sim` backends: placement.py arranges, source.py prints, and kernel.py calls."""
