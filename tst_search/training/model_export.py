"""Exports a trial's model with its rewrites of the test set, which can be postponed."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from tst_search.corpus.corpus import SPLITS, Corpus
from tst_search.corpus.raw_text import get_raw_text
from tst_search.corpus.readers.lines import write_lines
from tst_search.device import DeviceConfig
from tst_search.modeling.generator import Generator, rewrite_split
from tst_search.modeling.model_files import CONFIG_FILE, FORMAT, POSTPONED_FILE, WEIGHTS_FILE
from tst_search.modeling.serialization import (
    encode_config,
    read_model,
    write_description,
)
from tst_search.storage.atomic_io import make_directory, write_atomically, write_json
from tst_search.storage.backends import Storage
from tst_search.training.trial_runner import TrialRunner


def write_model(
    directory: Path,
    runner: TrialRunner,
    *,
    metadata: Mapping[str, object],
    trial: int | None,
    postpone: bool = False,
) -> None:
    """Write a finished trial's weights, configuration and test-set rewrites.

    Args:
        directory: The model's directory, which is created if it is absent.
        runner: The trial, after `finish`.
        metadata: The space's keys outside the configuration that `train` needs to reproduce it.
        trial: The trial's number, or None outside a search.
        postpone: Whether to leave the rewrites of the test set to `complete_model`.

    Raises:
        UserError: `directory` cannot be created.
    """
    context, generator, config = runner.context, runner.generator, runner.config.to_dict()
    make_directory(directory)
    generator.save_files(directory)
    write_atomically(directory / CONFIG_FILE, encode_config(metadata, runner.seed, config))
    shutil.copymode(directory / CONFIG_FILE, directory / WEIGHTS_FILE)  # safetensors uses mode 0600
    # postponed.json holds normalized outputs, so raw text is decoded again.
    has_search_outputs = context.objective.select_on == "search" and not generator.reads_raw_text
    search_outputs = runner.outputs if has_search_outputs else None
    if postpone:
        write_json(directory / POSTPONED_FILE, {"format": FORMAT, "search": search_outputs})
    else:
        _write_rewrites(directory, generator, context.corpus, context.device_config, search_outputs)
    write_description(
        directory,
        generator,
        context.corpus,
        config=config,
        seed=runner.seed,
        trial=trial,
        corpus_digests=runner.config.get_corpus_digests(context.corpus),
    )


def complete_model(
    storage: Storage, directory: str, corpus: Corpus, device_config: DeviceConfig
) -> None:
    """Rewrite the test set of `corpus` with the model in `directory`, if that was postponed.

    Raises:
        UserError: A file of the model in `storage` is damaged.
    """
    if not storage.exists(postponed_name := f"{directory}/{POSTPONED_FILE}"):
        return
    with storage.download_directory(directory) as model_directory:
        generator = read_model(model_directory).to(device_config.device)
    with storage.upload_directory(directory, marker=POSTPONED_FILE) as output_directory:
        search_outputs = storage.read_json(postponed_name, FORMAT)["search"]
        _write_rewrites(output_directory, generator, corpus, device_config, search_outputs)
    storage.delete(postponed_name)


def _write_rewrites(
    directory: Path,
    generator: Generator,
    corpus: Corpus,
    device_config: DeviceConfig,
    search_outputs: list[list[str]] | None,
) -> None:
    """Rewrite each split separately, so that it is batched and rounded as when it was scored."""
    search_outputs = search_outputs or rewrite_split(generator, corpus, "search", device_config)
    holdout_outputs = rewrite_split(generator, corpus, "holdout", device_config)
    for direction, search_lines, holdout_lines in zip(
        corpus.get_directions(), search_outputs, holdout_outputs, strict=True
    ):
        lines = [""] * len(direction.sentences)
        lines[SPLITS["search"]], lines[SPLITS["holdout"]] = search_lines, holdout_lines
        write_lines(
            directory / f"test.{direction.suffix}",
            [*map(get_raw_text, lines)] if generator.reads_raw_text else lines,
        )
