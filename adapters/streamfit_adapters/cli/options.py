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


def given(context: typer.Context, but: tuple[str, ...]) -> dict[str, Any]:
    """The options that were typed. They have the names of the Python call's arguments."""
    return {
        name: value
        for name, value in context.params.items()
        if name not in but and getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
    }
