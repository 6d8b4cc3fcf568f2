"""What tools/kina, tools/bazel and tools/relock do: install locked programs into the user's cache.

This runs on whatever `python3` the machine has, so it uses the standard library alone.
"""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("error: python3 must be 3.10 or newer, and it is " + sys.version.split()[0])
