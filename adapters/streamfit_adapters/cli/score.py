"""`streamfit score`."""

from typing import Annotated

import typer

from streamfit_adapters.cli import options as shared
from streamfit_adapters.cli.fit import given, refuse_replacing
from streamfit_adapters.cli.options import Texts, option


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
    follow: shared.Follow = False,
    format: shared.Format = None,
    delimiter: shared.Delimiter = None,
    decimal: shared.Decimal = None,
    day_first: shared.DayFirst = None,
    time_format: shared.TimeFormat = None,
    encoding: shared.Encoding = None,
    sheet: shared.Sheet = None,
    skip_lines: shared.SkipLines = None,
    header: shared.Header = None,
    until_end: shared.UntilEnd = False,
    kafka_config: shared.KafkaConfig = None,
    avro_schema: shared.AvroSchema = None,
    schema_registry: shared.SchemaRegistry = None,
) -> None:
    """Score each record under a frozen model, as JSON Lines."""
    from streamfit.run import frozen

    refuse_replacing(stored, output)
    options = given(context, but=("stored", "sources", "output"))
    frozen.score(stored, sources, scores=output, **options)
