"""The choice of a reader. Each imports its own libraries, so a run pays only for those it uses."""

from streamfit.run.source import Span
from streamfit_adapters.files.content import Content
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.pipes import Pipe
from streamfit_adapters.files.reader import Reader


def open_reader(
    content: Content | Pipe, options: FileOptions, span: Span | None = None
) -> Reader | None:
    """A reader that goes on as `span` was read; None if the content is still too short to tell."""
    if isinstance(content, Content) and content.is_parquet:
        from streamfit_adapters.files.parquet import ParquetReader

        if options.follow and content.read(content.size() - 4, content.size()) != b"PAR1":
            return None  # its footer has yet to be written
        return ParquetReader(content, options)
    from streamfit_adapters.files.text_reader import TextReader

    return TextReader.open(content, options, span.details if span else {})
