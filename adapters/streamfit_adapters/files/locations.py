"""From paths, globs, folders and URLs to files."""

import glob
import io
import logging
import lzma
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from streamfit.errors import LimitError, SourceError
from streamfit.text import natural_order, without_secrets

log = logging.getLogger("streamfit")

# In a folder, a file is read if one of its suffixes is among these.
_DATA_SUFFIXES = re.compile(
    r"\.(csv|tsv|psv|tab|txt|dat|log|jsonl?|ndjson|parquet|pq|xlsx)\b(?!.*\.(tmp|part|crc)$)", re.I
)
UNREADABLE = OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, pa.ArrowException
_CHECKPOINT = re.compile(r"(.*/|)checkpoints/[^/]+/\d+\.parquet")
_STATE_PARTS = "checkpoints/", "snapshots/", "rejects", "lock"
_WEB = "http://", "https://"


@dataclass(frozen=True)
class File:
    """A place where records are, on this machine or in a file system of fsspec's."""

    location: str = field(repr=False)  # as it is opened; a URL may hold a password or a token
    name: str  # for messages
    path: str  # the same from any working folder, and fit to be stored
    filesystem: Any = field(default=None, repr=False)
    is_pipe: bool = False

    @property
    def on_web(self) -> bool:
        """Whether it is best read from its start: not every web server can send a range."""
        return self.location.startswith(_WEB)

    def open(self, *, seekable: bool = False) -> IO[bytes]:
        if self.filesystem is not None:
            options = {"block_size": 0} if self.on_web and not seekable else {}
            remote: IO[bytes] = self.filesystem.open(self.location, "rb", **options)
            return remote
        if self.location != "-":
            return Path(self.location).open("rb")
        # A thread that waits in `sys.stdin` itself would hold its lock while Python exits.
        with suppress(io.UnsupportedOperation):
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return io.BufferedReader(sys.stdin.buffer)  # type: ignore[type-var]

    def size(self) -> int:
        if self.filesystem is None:
            return Path(self.location).stat().st_size
        return int(self.filesystem.size(self.location) or 0)

    def stamp(self) -> str:
        """Something that changes whenever the file does."""
        if self.filesystem is not None:
            self.filesystem.invalidate_cache(self.location)
            return str(self.filesystem.info(self.location))
        status = Path(self.location).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"

    def siblings(self) -> list[File]:
        """The files that a rotation may have moved this one to, the newest first."""
        if self.filesystem is not None:
            return []
        path = Path(self.location)
        found = []
        for sibling in path.parent.glob(f"*{glob.escape(path.name.split('.')[0])}*"):
            with suppress(OSError):
                if sibling != path and sibling.is_file():
                    found.append((sibling.stat().st_mtime, str(sibling)))
        return [_local(name) for _, name in sorted(found, reverse=True)]


def expand(pattern: str) -> list[File]:
    """The files that a pattern stands for now, with part-2 before part-10."""
    if pattern == "-":
        return [File("-", "standard input", "-", is_pipe=True)]
    with explained(pattern):
        pattern = pattern.removeprefix("file://")
        files = _expand_remote(pattern) if "://" in pattern else _expand_local(pattern)
    return sorted(files, key=lambda file: natural_order(file.name))


def stored_size(file: File) -> int:
    with explained(file.name):
        return file.size()


def would_match(pattern: str, path: str) -> bool:
    """Whether a pattern stands for a local file, or will once that is written."""
    target, pattern = Path(path).resolve(), os.path.expanduser(pattern.removeprefix("file://"))  # noqa: PTH111
    if pattern == "-" or "://" in pattern:
        return False
    if (named := Path(pattern)).is_dir():
        inside = target.is_relative_to(named.resolve())
        return inside and bool(_data_files(str(named.resolve()), [str(target)]))
    if named.exists() or not glob.has_magic(pattern):
        return named.resolve() == target or (
            named.exists() and target.exists() and named.samefile(target)
        )
    from fsspec.utils import glob_translate

    return re.fullmatch(glob_translate(str(named.resolve())), str(target)) is not None


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn what goes wrong while reading into an error that names the file and the cause."""
    try:
        yield
    except LimitError as error:
        raise LimitError(f"{name}: {error}") from None
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "utf-8").upper()
        raise SourceError(
            f"{name} is not {encoding} text; name its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except Exception as error:
        # Each remote file system has errors of its own, and they quote the URL.
        foreign = "://" in name and not type(error).__module__.startswith("streamfit")
        if not (isinstance(error, UNREADABLE) or foreign):
            raise
        cause = getattr(error, "strerror", None) or str(error)
        if isinstance(error, FileNotFoundError):
            cause = "no such file"
        raise SourceError(f"cannot read {name}: {cause or type(error).__name__}") from None


def _expand_local(pattern: str) -> list[File]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 (Path would respell the rest)
    matches = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    files = []
    for match in matches:
        names = [match]
        if Path(match).is_dir():
            names = _data_files(match, [str(path) for path in Path(match).rglob("*")])
        for name in names:
            with suppress(FileNotFoundError):  # it may have been rotated away since
                if not Path(name).is_dir():
                    files.append(_local(name))
    return files


def _local(name: str) -> File:
    path = Path(name)
    is_pipe = not stat.S_ISREG(path.stat().st_mode)
    return File(str(path.absolute()), name, os.path.abspath(name), is_pipe=is_pipe)  # noqa: PTH100


def _expand_remote(url: str) -> list[File]:
    from fsspec.core import url_to_fs

    filesystem, location = url_to_fs(url)
    filesystem.invalidate_cache()
    on_web = url.startswith(_WEB)
    if on_web:
        locations = [location]
    elif glob.has_magic(location):
        found = filesystem.glob(location, detail=True)
        locations = [name for name, entry in found.items() if entry["type"] == "file"]
    elif filesystem.isdir(location):
        locations = _data_files(location, filesystem.find(location))
    else:
        locations = [location] if filesystem.exists(location) else []
    # The file system drops the scheme, and with some protocols the host too.
    scheme, _, rest = url.partition("://")
    host = rest.split("/")[0]
    files = []
    for found in locations:
        inside = found.lstrip("/")
        inside = inside if location.lstrip("/").startswith(host) else f"{host}/{inside}"
        name = without_secrets(found if on_web else f"{scheme}://{inside}")
        files.append(File(found, name, name, filesystem))
    return files


def _data_files(folder: str, names: list[str]) -> list[str]:
    """Leave out hidden files, markers such as _SUCCESS, state folders and what is not data."""
    states = {found[1] for name in names if (found := _CHECKPOINT.fullmatch(name))}
    own = tuple(f"{state}{part}" for state in states for part in _STATE_PARTS)
    chosen = []
    for name in names:
        parts = PurePosixPath(os.path.relpath(name, folder)).parts
        if name.startswith(own) or any(part.startswith((".", "_")) for part in parts):
            continue
        if _DATA_SUFFIXES.search(parts[-1]):
            chosen.append(name)
        elif not Path(name).is_dir():
            _mention_left_out(name)
    return chosen


@cache
def _mention_left_out(name: str) -> None:
    log.warning("left out %s, which is not named like a data file", name)
