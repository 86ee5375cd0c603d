"""The arguments and options that several commands share."""

from typing import Annotated, Any

import typer


def option(help_text: str, *names: str, value: str | None = None, group: str = "Options") -> Any:
    """`value` is the word that stands for the option's value in the help."""
    return typer.Option(
        *names, help=help_text, metavar=value, rich_help_panel=group, show_default=False
    )


def argument(help_text: str, name: str) -> Any:
    return typer.Argument(help=help_text, metavar=name, show_default=False)


Text = str | None
Texts = list[str] | None

Stored = Annotated[str, argument("A snapshot file or a state folder.", "SNAPSHOT|DIR")]
Sources = Annotated[
    list[str],
    argument("Paths, globs, URLs, - for standard input, or kafka://HOST:PORT/TOPIC.", "SOURCE..."),
]
AsJson = Annotated[bool, option("Print one JSON document.", "--json")]
Key = Annotated[Texts, option("Only this key; repeat for a compound one.", "--key", value="VALUE")]
Threshold = Annotated[
    float | None, option("Keep only the scores whose tail probability is this or less.", value="P")
]

# How files are read. Each is a field of FileOptions, and is worked out from the file if not given.
FILES = "Files"
Follow = Annotated[
    bool, option("Keep reading files as they grow, and new ones.", "--follow", group=FILES)
]
Format = Annotated[
    Text, option("csv, tsv, jsonl, json, parquet or xlsx.", value="NAME", group=FILES)
]
Delimiter = Annotated[Text, option("A character, tab or space.", value="CHAR", group=FILES)]
Decimal = Annotated[Text, option("The decimal mark: . or ,", value="CHAR", group=FILES)]
DayFirst = Annotated[
    bool | None, option("How to read 01/02/2026.", "--day-first/--month-first", group=FILES)
]
TimeFormat = Annotated[Text, option("Such as '%d.%m.%Y %H:%M'.", value="FORMAT", group=FILES)]
Encoding = Annotated[Text, option("Such as cp1252; by default, UTF-8.", value="NAME", group=FILES)]
Sheet = Annotated[Text, option("The sheet of a workbook.", value="NAME", group=FILES)]
SkipLines = Annotated[int | None, option("Lines above the header.", value="N", group=FILES)]
Header = Annotated[
    bool | None,
    option("Whether the first line names the fields.", "--header/--no-header", group=FILES),
]

# How Kafka is read. Each is a field of KafkaOptions.
KAFKA = "Kafka"
UntilEnd = Annotated[
    bool, option("Stop at the end offsets seen at the start.", "--until-end", group=KAFKA)
]
Group = Annotated[
    Text, option("Workers of one group split the partitions.", value="NAME", group=KAFKA)
]
KafkaConfig = Annotated[
    Text, option("Client settings, such as TLS and SASL.", value="FILE", group=KAFKA)
]
AcceptGaps = Annotated[
    bool, option("Go on when messages were deleted unread.", "--accept-gaps", group=KAFKA)
]
AvroSchema = Annotated[Text, option("Values are Avro of this schema.", value="FILE", group=KAFKA)]
SchemaRegistry = Annotated[
    Text, option("Values are in the Confluent wire format.", value="URL", group=KAFKA)
]
