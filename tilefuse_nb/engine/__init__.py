"""IR to values. Start with lanes.py, which explains how a parallel loop becomes an array axis."""
