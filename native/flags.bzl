"""What the C++ is built from, and how. Bazel loads this file and native_build.py runs it as Python."""

CORE_SOURCES = "core/*.cc"
PYTHON_SOURCES = "python/*.cc"
TEST_SOURCES = "tests/*_test.cc"
INCLUDES = [".", "include"]

COPTS = ["-std=c++17", "-O2", "-pthread", "-fvisibility=hidden"]
CORE_COPTS = ["-fno-exceptions", "-fno-rtti"]
LINKOPTS = ["-pthread"]

# nanobind needs these in its own sources and in those that include its headers.
NANOBIND_COPTS = ["-fno-strict-aliasing", "-DNDEBUG"]

# Only Bazel uses these: a warning from a user's newer compiler must not stop an installation.
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
