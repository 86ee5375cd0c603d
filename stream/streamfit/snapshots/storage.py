"""Whole files, on a local disk or a remote file system."""

import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamfit.errors import SnapshotError, StreamfitError
from streamfit.text import natural_order

Location = str | os.PathLike[str]
_UNFINISHED = ".unfinished"


def is_remote(location: Location) -> bool:
    return "://" in str(location)


def is_folder(location: Location) -> bool:
    with explained(f"cannot read {location}"):
        if is_remote(location):
            system, path = _remote(location)
            return bool(system.isdir(path))
        return Path(location).is_dir()


def read(location: Location) -> bytes:
    """Raises FileNotFoundError as it is, since a checkpoint can be outdated while it is sought."""
    with explained(f"cannot read {location}", unless=FileNotFoundError):
        if is_remote(location):
            system, path = _remote(location)
            return bytes(system.cat_file(path))
        return Path(location).read_bytes()


def write(location: Location, content: bytes | bytearray | memoryview) -> None:
    """Readers see the old file or the whole new one, whenever the writer dies."""
    with explained(f"cannot write {location}"):
        if is_remote(location):
            system, path = _remote(location)
            with system.transaction:  # an object store's put is atomic; elsewhere, this renames
                system.pipe_file(path, bytes(content))
            return
        target = Path(location)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
        if os.name == "posix":  # a rename is durable once its folder is synced
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def names(folder: Location) -> list[str]:
    """The finished entries of a folder, sorted; none if there is no such folder."""
    with explained(f"cannot list {folder}"), suppress(FileNotFoundError):
        if is_remote(folder):
            system, path = _remote(folder)
            system.invalidate_cache(path)
            found = [
                entry.rstrip("/").rpartition("/")[2] for entry in system.ls(path, detail=False)
            ]
        else:
            found = [entry.name for entry in Path(folder).iterdir()]
        return sorted(name for name in found if not name.startswith("."))
    return []


def matches(pattern: Location) -> list[str]:
    """The locations that a glob stands for, with part-2 before part-10; else the one named."""
    text = str(pattern)
    if not glob.has_magic(text) or text.startswith("http") or os.path.lexists(text):
        return [text]
    with explained(f"cannot list {text}"):
        if is_remote(text):
            system, path = _remote(text)
            system.invalidate_cache()
            fixed = len(re.split(r"[*?[]", path)[0])  # what comes before may be spelt otherwise
            found = [text.removesuffix(path[fixed:]) + name[fixed:] for name in system.glob(path)]
        else:
            found = glob.glob(text, recursive=True)  # noqa: PTH207
    return sorted(found, key=natural_order) or [text]


def delete(location: Location) -> None:
    with explained(f"cannot delete {location}"), suppress(FileNotFoundError):
        if is_remote(location):
            system, path = _remote(location)
            system.rm_file(path)
        else:
            Path(location).unlink()


def delete_folder(folder: Location) -> None:
    """Delete what can be deleted: a worker that was given up for lost may still be writing."""
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
    elif names(folder):
        system, path = _remote(folder)
        with suppress(SnapshotError), explained(f"cannot delete {folder}"):
            system.rm(path, recursive=True)


def sweep(folder: Location) -> None:
    """Delete what writers that were killed left half-written. No other may be at work."""
    if not is_remote(folder):
        for path in Path(folder).rglob(f".*{_UNFINISHED}"):
            delete(path)


@contextmanager
def explained(action: str, unless: type[OSError] | tuple[()] = ()) -> Iterator[None]:
    try:
        yield
    except unless:
        raise
    except OSError as error:
        raise SnapshotError(f"{action}: {error.strerror or error}") from None
    except Exception as error:
        # Each remote file system has errors of its own, and they quote the URL.
        if not is_remote(action) or isinstance(error, StreamfitError):
            raise
        raise SnapshotError(f"{action}: {str(error) or type(error).__name__}") from None


def _remote(location: Location) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    try:
        system, path = url_to_fs(str(location))
    except (ImportError, ValueError) as error:  # fsspec says which package the protocol needs
        raise SnapshotError(f"cannot open {location}: {error}") from None
    return system, path
