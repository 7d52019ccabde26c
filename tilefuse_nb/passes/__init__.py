"""IR to IR. Start with tileable/interface.py, then tiling.py, producers.py and consumers.py."""
