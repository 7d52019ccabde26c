"""IR to values, on NumPy. Start with lanes.py, which explains how a parallel loop becomes an array axis."""
