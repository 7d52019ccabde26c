"""From ops on tensors and memrefs to ops on vectors, and from those to simpler ones. Start at structured.py."""
