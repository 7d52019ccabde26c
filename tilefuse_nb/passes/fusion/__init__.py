"""Computing a producer's or a consumer's tile inside a loop. Start with producers.py, then consumers.py."""
