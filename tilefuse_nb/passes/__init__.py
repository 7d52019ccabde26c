"""IR to IR. Start with tiling/interface.py, then tiling/tiling.py, fusion/producers.py and fusion/consumers.py."""
