"""Reads and writes .npy, .npz, .safetensors and Matrix Market, and reads CSV and JSON, by the suffix."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from kina_runtime.devices.shards import Job, Shard, Stream
from kina_runtime.elements import Array
from kina_runtime.errors import DataError
from kina_runtime.files import matrix_market, numpy_formats, safetensors_format, sparse_formats, text_formats
from kina_runtime.values import Table, Unfit, is_sparse, to_array

__all__ = ["read", "write"]

_Handler = TypeVar("_Handler")

# A reader takes the open file and its size. Readers and writers raise ValueError with the cause.
_READERS: dict[str, Callable[[BinaryIO, int], object]] = {
    ".npy": numpy_formats.read_npy,
    ".npz": lambda file, size: sparse_formats.joined(numpy_formats.read_npz(file, size)),
    ".safetensors": safetensors_format.read,
    ".mtx": matrix_market.read,
    ".mtx.gz": matrix_market.read_gzipped,
    ".csv": text_formats.read_csv,
    ".tsv": text_formats.read_csv,
    ".json": lambda file, size: _with_shards(text_formats.read_json(file, size), Path(file.name).parent),
}
_WRITERS: dict[str, Callable[[BinaryIO, dict[str, Array | Stream]], None]] = {
    ".npy": numpy_formats.write_npy,
    ".npz": numpy_formats.write_npz,
    ".safetensors": safetensors_format.write,
    ".mtx": matrix_market.write,
    ".mtx.gz": matrix_market.write_gzipped,
}

_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".bin", ".ckpt", ".joblib")

# What files that people mistake for data start with.
_IMPOSTORS = {
    b"\x93NUMPY": (".npy", "a .npy file"),
    b"PK\x03\x04": (".npz", "a zip archive, such as .npz or a PyTorch checkpoint"),
    b"version https://git-lfs": ("", "a Git LFS pointer, so the data was never downloaded"),
    b"<!doctype html": ("", "a web page"),
    b"<html": ("", "a web page"),
    b"\x89HDF": ("", "an HDF5 file"),
    b"GGUF": ("", "a GGUF file"),
    **{bytes([0x80, protocol]): ("", "a pickle, and those are never loaded") for protocol in range(2, 6)},
}


def read(path: str | os.PathLike[str], *, mapped: bool = False) -> Any:
    """An array from .npy, .mtx or SciPy's sparse .npz, and otherwise a dict of arrays under the file's keys.

    The arrays of a .safetensors file are read-only views of the mapped file, and with `mapped` so is that
    of a .npy file. A checkpoint in several such files is read through its index. CSV and JSON give Python's
    lists, dicts and numbers, which take the type of the parameter that they are passed to. Raises DataError.
    """
    with _explained("read", path):
        if _suffix(path) in _PICKLES:
            raise ValueError(
                f"a {_suffix(path)} file is usually a pickle, and those are never loaded, since one can run "
                "any code; save the tensors as .npy, .npz, .safetensors or text"
            )
        reader = _for_suffix(_READERS | ({".npy": numpy_formats.map_npy} if mapped else {}), path)
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size == 0:
                raise ValueError("the file is empty")
            try:
                return reader(file, size)
            except ValueError:
                file.seek(0)
                _refuse_impostor(file.read(32), _suffix(path))
                raise


def _with_shards(document: object, folder: Path) -> object:
    """JSON as it is, or if it is the index of a sharded checkpoint, the tensors that it lists."""
    if not isinstance(document, dict) or not isinstance(homes := document.get("weight_map"), dict):
        return document
    if not all(isinstance(name, str) for name in homes.values()):
        return document
    shards: dict[str, dict[str, Array]] = {}
    for key, name in homes.items():
        if name not in shards:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"its shard {name} is outside the index's folder")
            if _suffix(name) not in (".safetensors", *_PICKLES):
                raise ValueError(f"its shard {name} is not a .safetensors file")
            shards[name] = read(folder / name)
        if key not in shards[name]:
            raise ValueError(f"it says that `{key}` is in {name}, which has no such tensor")
    return {key: shards[name][key] for key, name in homes.items()}


def write(path: str | os.PathLike[str], tree: object) -> None:
    """Stores a tensor, or any nest of dicts, lists and tuples of them, under dotted keys.

    A tensor alone has the key "result". The file is replaced whole or not at all. If there are Shards,
    every rank must make the call, and the first writes. Raises DataError.
    """
    _write(path, tree, None)


def write_once(path: str | os.PathLike[str], tree: object, job: Job) -> None:
    """As `write`, by the first rank of a job, whether or not any tensor is split."""
    _write(path, tree, job)


def _write(path: str | os.PathLike[str], tree: object, job: Job | None) -> None:
    with _explained("write", path):
        writer = _for_suffix(_WRITERS, path)
        arrays: dict[str, Array | Shard] = {}
        for key, array in _flatten(tree, (), _suffix(path)):
            if key in arrays:
                raise ValueError(f"two tensors would have the key `{key}`")
            arrays[key] = array

    def store(tensors: dict[str, Array | Stream]) -> None:
        with _explained("write", path), replacing(path) as file:
            writer(file, tensors)

    whole: dict[str, Array | Stream] = {key: x for key, x in arrays.items() if not isinstance(x, Shard)}
    if job := job or next((x.job for x in arrays.values() if isinstance(x, Shard)), None):
        job.save(arrays, store)
    else:
        store(whole)


@contextmanager
def _explained(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "out of memory"
        raise DataError(f"cannot {verb} {os.fspath(path)}: {cause}") from None


def _suffix(path: str | os.PathLike[str]) -> str:
    return ".mtx.gz" if Path(path).name.lower().endswith(".mtx.gz") else Path(path).suffix.lower()


def _for_suffix(handlers: Mapping[str, _Handler], path: str | os.PathLike[str]) -> _Handler:
    if _suffix(path) not in handlers:
        raise ValueError(f"the name must end in one of {', '.join(handlers)}")
    return handlers[_suffix(path)]


def _refuse_impostor(start: bytes, suffix: str) -> None:
    for magic, (own_suffix, description) in _IMPOSTORS.items():
        if start.lower().startswith(magic.lower()) and suffix != own_suffix:
            raise ValueError(f"it is not a {suffix} file; it looks like {description}")


def _flatten(tree: object, path: tuple[str, ...], suffix: str) -> Iterator[tuple[str, Any]]:
    key = ".".join(path) if path else "result"
    if is_sparse(tree):
        if suffix not in (".npz", ".mtx", ".mtx.gz"):
            raise ValueError(f"`{key}` is sparse, and a {suffix} file is dense; use .npz or .mtx")
        if suffix == ".npz":
            yield from ((".".join((*path, name)), part) for name, part in sparse_formats.parts(tree).items())
        else:
            yield key, tree
        return
    if isinstance(tree, Mapping | list | tuple) and not isinstance(tree, Table):
        for name, member in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _flatten(member, (*path, str(name)), suffix)
        return
    try:
        array = tree if isinstance(tree, Shard) else to_array(tree)
    except Unfit as unfit:
        raise ValueError(f"`{key}` must be a tensor, and is {unfit}") from None
    yield key, array


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well, and otherwise leaves no trace."""
    target = Path(os.path.realpath(path))
    # Beside the target, since a rename is atomic only within one file system.
    temporary = target.with_name(f".kina-{os.urandom(8).hex()}.tmp")
    try:
        with _nameless(temporary) as file:
            with suppress(OSError):
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _nameless(path: Path) -> Iterator[BinaryIO]:
    """A new file that, where the system can, has no name until the block ends: a kill then leaves nothing."""
    descriptor = None
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    with path.open("xb") if descriptor is None else os.fdopen(descriptor, "wb") as file:
        yield file
        if descriptor is not None:
            # The path is absolute, so `src_dir_fd` serves only to make Python follow the link.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
