"""The commands. Each imports its dependencies lazily, so that `--help` starts quickly."""

import json
import logging
import signal
import sys
from dataclasses import asdict
from io import TextIOWrapper
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import tst_search
from tst_search.cli import output
from tst_search.cli.logging import (
    MessageHandler,
    ignore_closed_stderr,
    print_error,
    print_traceback,
)
from tst_search.cli.options import (
    DATA_HELP,
    DataOption,
    DeviceOption,
    JsonOption,
    OutOption,
    SeedOption,
    SetOption,
    SpaceArgument,
    add_reader_options,
)
from tst_search.console import replace_control_characters
from tst_search.errors import DivergenceError, UserError

app = typer.Typer(
    help="Search loss orders, critics and hyperparameters for text style transfer.",
    epilog="Try it on a synthetic corpus: tst-search run demo --out runs/demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
@add_reader_options
def run(
    space: SpaceArgument,
    out: OutOption,
    data: DataOption = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Trial limit. Overrides the space's budget.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="20m", help="Time limit. Overrides the space's budget.")
    ] = None,
    seed: SeedOption = None,
    assignments: SetOption = None,
    address: Annotated[
        str | None, Option(metavar="ADDR", help="Run on a Ray cluster: auto, or HOST:PORT.")
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Train the search's failed trials again.")
    ] = False,
    *,
    reader_options: dict[str, Any],
) -> None:
    """Search a space. Repeat the command to resume or extend the search."""
    ignore_closed_stderr(ignore_sighup=address not in (None, "local"))
    results = tst_search.run(
        space,
        out=out,
        data=data,
        trials=trials,
        time=time,
        seed=seed,
        retry_failed=retry_failed,
        overrides=_parse_overrides(assignments) | reader_options,
        address=address,
    )
    output.print_results(results)
    if results.best is None:
        raise typer.Exit(1)


@app.command()
@add_reader_options
def train(
    space: SpaceArgument,
    out: OutOption,
    data: DataOption = None,
    seed: SeedOption = None,
    assignments: SetOption = None,
    *,
    reader_options: dict[str, Any],
) -> None:
    """Train a space's default configuration, without Ray or MLflow."""
    overrides = _parse_overrides(assignments) | reader_options
    try:
        train_result = tst_search.train(space, out=out, data=data, seed=seed, overrides=overrides)
    except DivergenceError as error:
        print_error(f"Training diverged: {error}. Try a lower learning_rate.")
        raise typer.Exit(1) from None
    output.print_train_result(train_result)


@app.command()
@add_reader_options
def score(
    prefixes: Annotated[
        list[str],
        Argument(metavar="PREFIX...", help="The file PREFIX.S has the rewrites of test.S."),
    ],
    data: Annotated[str, Option(metavar="D", help=DATA_HELP)],
    split: Annotated[
        Literal["all", "search", "holdout"], Option(help="The part of the test set to score.")
    ] = "all",
    language_model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For perplexity: a causal language model, ngram, kenlm, or an ARPA or "
            "KenLM file. Default: GPT-2 for English, otherwise ngram.",
        ),
    ] = None,
    judge: Annotated[
        str,
        Option(
            metavar="NAME", help="For style accuracy: cnn, fasttext or a Hugging Face classifier."
        ),
    ] = "cnn",
    second_opinion: Annotated[
        bool,
        Option("--second-opinion", help="Add semantic similarity and a second style classifier."),
    ] = False,
    meaning_model: Annotated[
        str | None, Option(metavar="NAME", help="The sentence encoder for semantic similarity.")
    ] = None,
    per_sentence: Annotated[
        str | None,
        Option(metavar="FILE", help="Write each rewrite's measures and verdict, as JSON Lines."),
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    *,
    reader_options: dict[str, Any],
) -> None:
    """Score the output files of any system."""
    from tst_search.api.score import score_each
    from tst_search.evaluation.config import EvaluatorConfig
    from tst_search.evaluation.model_selection import AUTO

    evaluator_config = EvaluatorConfig(language_model or AUTO, judge)
    corpus = tst_search.load_corpus(data, **reader_options)
    system_scores = score_each(
        prefixes,
        data=corpus,
        split=split,
        evaluator_config=evaluator_config,
        meaning_model=meaning_model or (AUTO if second_opinion else None),
        per_sentence=per_sentence,
        device=device,
    )
    rows = zip(prefixes, system_scores, strict=True)
    if not as_json:
        output.print_scores(list(rows))
        return
    for prefix, scores in rows:
        typer.echo(json.dumps({"system": prefix, "split": split, **scores.to_json()}))


@app.command()
@add_reader_options
def plan(
    space: SpaceArgument,
    data: DataOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
    *,
    reader_options: dict[str, Any],
) -> None:
    """Count a space's configurations and list its requirements."""
    search_plan = tst_search.plan(
        space, data=data, overrides=_parse_overrides(assignments) | reader_options
    )
    if as_json:
        typer.echo(json.dumps(asdict(search_plan)))
    else:
        output.print_plan(search_plan)


@app.command()
@add_reader_options
def data(
    corpus: Annotated[str, Argument(metavar="D", help=DATA_HELP)],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Export the corpus and its splits as text files.")
    ] = None,
    as_json: JsonOption = False,
    *,
    reader_options: dict[str, Any],
) -> None:
    """Summarize a corpus as it is read."""
    summary = tst_search.describe_corpus(corpus, **reader_options)
    if out is not None:
        summary.write(out)
    typer.echo(json.dumps(summary.to_json()) if as_json else str(summary))


@app.command()
def transfer(
    model_directory: Annotated[str, Argument(metavar="DIR", help="The --out of run or train.")],
    to: Annotated[str, Option(metavar="STYLE", help="The target style.")],
    file: Annotated[str | None, Argument(help="The input file. Default: standard input.")] = None,
    trial: Annotated[
        int | None,
        Option(metavar="N", help="A trial whose model is stored, such as one on the Pareto front."),
    ] = None,
    rerank: Annotated[
        bool, Option(help="--no-rerank decodes an editor greedily, which is faster.")
    ] = True,
    trust_code: Annotated[
        bool, Option("--trust-code", help="Import the module:Class generator that the model names.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Rewrite text with a trained model, line by line."""
    from tst_search.serving.stream import transfer_file

    escape_line = replace_control_characters if sys.stdout.isatty() else str
    transfer_file(
        model_directory,
        file,
        to=to,
        trial=trial,
        rerank=rerank,
        trust_code=trust_code,
        device=device,
        escape_line=escape_line,
    )


@app.command()
def report(
    run_directories: Annotated[
        list[str],
        Argument(metavar="DIR...", help="The --out of run or train. Several are compared."),
    ],
    out: Annotated[
        str | None, Option(metavar="FILE", help="The output file. Default: DIR/report.html.")
    ] = None,
) -> None:
    """Write an HTML report of one or more runs."""
    from tst_search.reporting import report

    typer.echo(replace_control_characters(str(report(*run_directories, out=out))))


@app.command()
def ui(
    run_directories: Annotated[
        list[str], Argument(metavar="DIR...", help="The --out of each search.")
    ],
    port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
    optuna: Annotated[
        bool, Option("--optuna", help="Serve Optuna's dashboard for one search instead.")
    ] = False,
) -> None:
    """Watch and compare the trials of one or more searches in MLflow."""
    tst_search.ui(*run_directories, port=port, browser=sys.stdout.isatty(), optuna=optuna)


@app.command()
def check_aws(
    cluster_file: Annotated[
        str, Argument(metavar="FILE", help="The file that `ray up` will get.")
    ] = "cluster.yaml",
) -> None:
    """Check an AWS account before `ray up`. It starts nothing."""
    from tst_search.distributed.aws_preflight import run_checks

    has_failed = False
    for check in run_checks(cluster_file):
        typer.echo(replace_control_characters(f"{check.status:8}{check.name}: {check.message}"))
        has_failed |= check.status == "failed"
    if has_failed:
        raise typer.Exit(2)


def _parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Parse the `KEY=VALUE` arguments of `--set`."""
    from tst_search.space.yaml_loader import parse_assignments

    return parse_assignments(assignments or [])


def main() -> None:
    """Configure logging and run the command line. Exit with status 2 on a `UserError`."""
    logger = logging.getLogger("tst_search")
    logger.addHandler(MessageHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if isinstance(sys.stdout, TextIOWrapper):  # a terminal may lack the corpus's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.excepthook = print_traceback
    try:
        app(prog_name="tst-search")
    except UserError as error:
        print_error(f"Error: {error}")
        sys.exit(2)
