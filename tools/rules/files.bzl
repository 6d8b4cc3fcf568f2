"""Gathers the whole tree into //:all_files, for the tests that read all of it."""

# What Python, the linters and an in-place build leave among the sources.
LEFTOVERS = ["**/*.so", "**/__pycache__/**", "**/.*_cache/**", "dist/**"]

def all_files(include = ["**"], packages = ["**"]):
    """Every BUILD file calls this. One that does not breaks the build, so no code escapes the linters."""
    below = native.subpackages(include = packages, allow_empty = True)
    prefix = native.package_name() + "/" if native.package_name() else ""
    native.filegroup(
        name = "all_files",
        srcs = native.glob(include, exclude = LEFTOVERS) + ["//%s%s:all_files" % (prefix, p) for p in below],
        visibility = ["//visibility:public"],
    )
