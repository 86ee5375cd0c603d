"""The command line. Each command imports what it needs, so that `--help` starts at once."""

import atexit
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

import streamfit
from streamfit.errors import StreamfitError, UsageError
from streamfit.text import printable, without_secrets
from streamfit_adapters.cli import fit, history, score, snapshots
from streamfit_adapters.startup import hasten

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    fit.fit,
    snapshots.show,
    snapshots.merge,
    score.score,
    snapshots.export,
    history.history,
    history.diff,
    history.report,
):
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        print(f"streamfit {streamfit.__version__}")
        raise typer.Exit


@app.callback()
def _streamfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn probabilistic models from streams: one pass, mergeable, safe to restart."""


def main() -> NoReturn:
    # After the later exit handlers, the process ends at once. Were Python torn down instead, a
    # library's native thread that then asked for it would abort a run that had succeeded.
    status = 1
    atexit.register(lambda: os._exit(status))
    hasten(needs_pandas=any(word.startswith("--cluster") for word in sys.argv))
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # or Python would try again as it exits, and print a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = status or 1
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    with _notices() as log:
        try:
            app(list(arguments), prog_name="streamfit")
        except SystemExit as ended:
            return 1 if ended.code == 130 else int(ended.code or 0)  # 130 is Typer's for Ctrl-C
        except (StreamfitError, OSError, MemoryError) as error:
            log.error("error: %s", str(error) or "out of memory")
            return 2 if isinstance(error, UsageError) else 1
        except Exception as error:
            if os.environ.get("STREAMFIT_DEBUG"):
                raise
            log.error("internal error: %r; set STREAMFIT_DEBUG=1 to see where", error)
            return 1
    return 0


class _Notice(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar replaces the stream, to print above itself.
        notice = printable(without_secrets(record.getMessage()))
        print(f"streamfit: {notice}", file=sys.stderr, flush=True)


@contextmanager
def _notices() -> Iterator[logging.Logger]:
    log, handler = logging.getLogger("streamfit"), _Notice()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield log
    finally:
        log.removeHandler(handler)
