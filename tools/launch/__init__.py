"""What tools/kina, tools/bazel and tools/relock do: install locked programs into the user's cache.

This runs on whatever `python3` the machine has, so it uses the standard library alone.
"""

import sys
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("error: python3 must be 3.10 or newer, and it is " + sys.version.split()[0])

ROOT = Path(__file__).parents[2]

# For kina_mlir.toolchain, which fills the same cache for people who have no checkout.
sys.path.insert(0, str(ROOT / "packages/kina-mlir/src"))
