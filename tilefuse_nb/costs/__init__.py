"""IR to a lazy trace of its tiles, and counts from that. Start with trace.py."""
