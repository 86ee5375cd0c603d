"""The options that say how sources are read: the fields of `FileOptions` and `KafkaOptions`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from streamfit_adapters.cli.options import Text, option

FILES, KAFKA = "Files", "Kafka"


def _text(group: str, help_text: str, value: str) -> Any:
    return Annotated[Text, option(help_text, value=value, group=group)]


def _flag(group: str, help_text: str, names: str) -> Any:
    return Annotated[bool | None, option(help_text, names, group=group)]


_OPTIONS = {
    "follow": _flag(FILES, "Keep reading files as they grow, and new ones.", "--follow"),
    "format": _text(FILES, "csv, tsv, jsonl, json, parquet or xlsx.", "NAME"),
    "delimiter": _text(FILES, "A character, tab or space.", "CHAR"),
    "decimal": _text(FILES, "The decimal mark: . or ,", "CHAR"),
    "day_first": _flag(FILES, "How to read 01/02/2026.", "--day-first/--month-first"),
    "time_format": _text(FILES, "Such as '%d.%m.%Y %H:%M'.", "FORMAT"),
    "encoding": _text(FILES, "Such as cp1252; by default, UTF-8.", "NAME"),
    "sheet": _text(FILES, "The sheet of a workbook.", "NAME"),
    "skip_lines": Annotated[int | None, option("Lines above the header.", value="N", group=FILES)],
    "header": _flag(FILES, "Whether the first line names the fields.", "--header/--no-header"),
    "until_end": _flag(KAFKA, "Stop at the end offsets seen at the start.", "--until-end"),
    "kafka_config": _text(KAFKA, "Client settings, such as TLS and SASL.", "FILE"),
    "avro_schema": _text(KAFKA, "Values are Avro of this schema.", "FILE"),
    "schema_registry": _text(KAFKA, "Values are in the Confluent wire format.", "URL"),
}


def reads_sources[Command: Callable[..., None]](command: Command) -> Command:
    """Have Typer see these options in place of the `**` parameter that ends a command's."""
    *own, _ = inspect.signature(command).parameters.values()
    added = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _OPTIONS.items()
    )
    command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    command.__annotations__ |= _OPTIONS
    return command
