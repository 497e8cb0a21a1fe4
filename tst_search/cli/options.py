"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Argument, Option

DATA_HELP = "A corpus directory or table file, demo (synthetic), yelp, yelp-full, amazon or imdb."
SpaceArgument = Annotated[
    str, Argument(help="A YAML file, or a bundled space such as default or demo.")
]
OutOption = Annotated[str, Option(metavar="DIR", help="The output directory, or an s3:// URI.")]
DataOption = Annotated[str | None, Option(metavar="D", help=DATA_HELP)]
SeedOption = Annotated[int | None, Option(metavar="N", help="Override the space's seed.")]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"], Option(help="auto selects a GPU if one is available.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, one object per line.")]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key of the space. Repeatable."),
]

# Keyword -> its type, metavar and help text. The metavar `A,B` marks a comma-separated list.
_READER_OPTIONS = {
    "text_column": (str, "COLUMN", "The text column: its name, or its number from 1."),
    "style_column": (str, "COLUMN", "The style label column."),
    "source_column": (str, "COLUMN", "The source column of a parallel table."),
    "rewrite_columns": (str, "A,B", "The rewrite columns of a parallel table."),
    "styles": (str, "A,B", "The only styles to read. NEW=OLD renames one."),
    "encoding": (str, "NAME", "The encoding of the corpus files. Default: UTF-8."),
    "sheet": (str, "NAME", "The sheet to read in an .xlsx file."),
    "literal_values": (str, "A,B", "Values such as NA or None to read as text, not as missing."),
    "markup": (str, "keep|strip", "HTML tags and escapes in sentences. Default: keep."),
    "label_conflicts": (str, "keep|drop", "Training sentences in several styles. Default: keep."),
    "parallel": (bool, "", "The files of the styles are rewrites of one another, line for line."),
    "transfer_direction": (str, "SOURCE:TARGET", "The only direction to train and score."),
    "split_seed": (int, "N", "The seed for generated dev and test splits."),
    "test_size": (int, "N", "Sentences per style in a generated test split."),
    "dev_size": (int, "N", "Sentences per style in a generated dev split."),
}


def add_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with an option added for each entry of `_READER_OPTIONS`.

    `command` receives the options that the user provided as the dict `reader_options`.
    """

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        provided = {
            name: value for name in _READER_OPTIONS if (value := arguments.pop(name)) is not None
        }
        list_options = {
            name: provided[name].split(",")
            for name in provided
            if _READER_OPTIONS[name][1] == "A,B"
        }
        command(**arguments, reader_options=provided | list_options)

    parameters = [
        parameter
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != "reader_options"
    ]
    for name, (value_type, metavar, help_text) in _READER_OPTIONS.items():
        flag = "--direction" if name == "transfer_direction" else f"--{name.replace('_', '-')}"
        info = Option(flag, metavar=metavar or None, help=help_text)
        option = Annotated[value_type | None, info]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=option))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
