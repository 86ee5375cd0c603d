"""`streamfit score`."""

from typing import Annotated, Any

import typer

from streamfit_adapters.cli import options as shared
from streamfit_adapters.cli.options import Texts, given, option
from streamfit_adapters.cli.outputs import refuse_replacing
from streamfit_adapters.cli.source_options import reads_sources


@reads_sources
def score(
    context: typer.Context,
    stored: shared.Stored,
    sources: shared.Sources,
    output: Annotated[
        str, option("A .jsonl or .csv file, or kafka://...", "--output", "-o", value="PATH|URL")
    ] = "-",
    threshold: shared.Threshold = None,
    missing: Annotated[Texts, option("Another spelling of no value.", value="TOKEN")] = None,
    strict: Annotated[bool, option("Stop at the first bad record.", "--strict")] = False,
    **_: Any,
) -> None:
    """Score each record under a frozen model, as JSON Lines."""
    from streamfit.run import frozen

    refuse_replacing(stored, output)
    options = given(context, but=("stored", "sources", "output"))
    frozen.score(stored, sources, scores=output, **options)
