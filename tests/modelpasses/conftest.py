"""These tests use the random programs of tests/fuzz and the helpers of tests/passes."""

import sys
from pathlib import Path

sys.path += [str(Path(__file__).parent.with_name(name)) for name in ("fuzz", "passes")]
