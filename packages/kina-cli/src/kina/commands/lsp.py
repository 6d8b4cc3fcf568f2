"""Serve an editor over standard input and output, by the Language Server Protocol."""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="changes nothing; many editors pass it")


def execute(options: argparse.Namespace) -> int:
    from kina.lsp.server import serve

    serve()
    return 0
