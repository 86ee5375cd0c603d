"""Records from files, folders, URLs and pipes, each counted once."""

from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.source import FileSource

__all__ = ["FileOptions", "FileSource"]
