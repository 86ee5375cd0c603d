"""Guards against an output that would destroy an input."""

from collections.abc import Iterable
from pathlib import Path

from streamfit.errors import UsageError


def refuse_overwriting(inputs: Iterable[str | None], output: str | None) -> None:
    if output and output != "-":
        from streamfit_adapters.files.locations import would_match

        if any(would_match(name, output) for name in inputs if name):
            raise UsageError(f"{output} is also an input or another output; write somewhere else")


def refuse_replacing(stored: str, output: str | None) -> None:
    """An output may go inside a state folder, but not over a snapshot that is being read."""
    if (
        output
        and Path(output).is_file()
        and Path(stored).exists()
        and Path(output).samefile(stored)
    ):
        raise UsageError(f"{output} is the input, and would be overwritten")
