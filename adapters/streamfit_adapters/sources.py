"""From what a user names as a source to the `Source` that reads it."""

import dataclasses
import os
from typing import Any

from streamfit.errors import UsageError, unknown
from streamfit.run.source import Source


def open_source(source: Any, **options: Any) -> Source:
    """Paths, globs and URLs, one or a list. `options` are the fields of `FileOptions`."""
    names = list(source) if isinstance(source, list | tuple) else [source]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise UsageError(f"a source is a path, a glob or a URL, not {source!r:.80}")
    from streamfit_adapters.files import FileOptions, FileSource

    return FileSource([os.fspath(name) for name in names], _filled(FileOptions, options))


def _filled(options_class: Any, options: dict[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(options_class)]
    for name in options.keys() - known:
        raise unknown("option for this source:", name, known)
    return options_class(**options)
