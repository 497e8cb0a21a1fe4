"""Reads and writes a trained generator: model.json, model.safetensors and config.yaml."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.readers.lines import read_lines
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.errors import UserError
from tst_search.modeling.generator import BUNDLED_GENERATORS, Generator, get_generator_class
from tst_search.modeling.model_files import DESCRIPTION_FILE, FORMAT, WEIGHTS_FILE
from tst_search.storage.atomic_io import read_versioned_json, write_json

# The keys of a stored `config` that belong to `TrainerConfig`, and not to the generator.
TRAINER_KEYS = frozenset(
    {
        *("generator", "loss_order", "period", "rec_entry", "bt_entry", "class_entry"),
        *("extra_losses", "classifiers", "discriminator", "epochs", "steps_per_epoch", "patience"),
        *("epoch_metric", "batch_size", "learning_rate", "warmup_steps", "decay", "weight_decay"),
        *("clip_norm", "min_count", "max_words", "train_sentences", "precision", "rec_weight"),
        *("bt_weight", "class_weight", "class_on_reconstruction", "bert_model", "n_d", "n_f"),
        *("discriminator_samples", "discriminator_width", "discriminator_layers"),
        *("discriminator_learning_rate", "supervised", "sup_entry", "sup_weight", "train_pairs"),
    }
)


def encode_config(metadata: Mapping[str, object], seed: int, config: Mapping[str, object]) -> bytes:
    """Return the content of config.yaml: a space with which `train` reproduces the model.

    Args:
        metadata: The space's keys outside the configuration, such as the objective.
        seed: The trial's seed.
        config: The flat keys and values of the configuration.
    """
    values = {**metadata, "seed": seed, **config}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True).encode()


def write_description(
    directory: Path,
    generator: Generator,
    corpus: Corpus,
    *,
    config: Mapping[str, object],
    seed: int,
    trial: int | None,
    corpus_digests: Mapping[str, str],
) -> None:
    """Write model.json in `directory`. Call it last: the file marks the model as complete.

    Args:
        directory: The model's directory.
        generator: The trained generator.
        corpus: The corpus that it was trained on.
        config: The flat keys and values of the configuration.
        seed: The trial's seed.
        trial: The trial's number, or None outside a search.
        corpus_digests: Hashes of what training read of `corpus`, beyond its `train_digest`.
    """
    write_json(
        directory / DESCRIPTION_FILE,
        {
            "format": FORMAT,
            "trial": trial,
            "seed": seed,
            "corpus": corpus.train_digest,
            **({"corpus_digests": corpus_digests} if corpus_digests else {}),
            "styles": corpus.styles,
            "config": config,
            "blueprint": generator.blueprint(),
            "max_line_tokens": max(
                line.count(" ") + 1
                for lines in (*corpus.train, *corpus.dev, *corpus.test)
                for line in lines
            ),
            "vocabulary": generator.vocabulary.words,
        },
    )


def read_description(directory: Path) -> dict[str, Any]:
    """Return the content of model.json in `directory`, or raise `UserError` if it is invalid."""
    description = read_versioned_json(directory / DESCRIPTION_FILE, FORMAT)
    if not (
        isinstance(description.get("config"), dict)
        and "blueprint" in description
        and isinstance(description.get("max_line_tokens", 0), int)
        and _is_name_list(description.get("styles"))
        and _is_name_list(description.get("vocabulary"))
    ):
        raise UserError(
            f"{directory / DESCRIPTION_FILE} is damaged, or was not written by tst-search."
        )
    return description


def read_max_line_tokens(directory: Path, description: Mapping[str, Any]) -> int:
    """Return the token count of the corpus's longest line, up to which `transfer` splits no line.

    An older `description` lacks it. It is then estimated from the test rewrites in `directory`,
    with a margin of 25% for deleted words, and is zero without those.
    """
    if "max_line_tokens" in description:
        return int(description["max_line_tokens"])
    lengths = [len(line.split()) for path in directory.glob("test.*") for line in read_lines(path)]
    return math.ceil(1.25 * max(lengths, default=0))


def check_code_trust(description: Mapping[str, Any], *, trust_code: bool) -> None:
    """Raise `UserError` if `description` names a custom generator and `trust_code` is false."""
    name = str(description["config"].get("generator"))
    if ":" in name and name not in BUNDLED_GENERATORS.values() and not trust_code:
        raise UserError(
            f"model.json names the generator {name!a}, and importing it runs that module's code. "
            "If you trust the model and the module, pass --trust-code (trust_code=True in Python)."
        )


def read_model(directory: Path, *, rerank: bool = True) -> Generator:
    """Load the generator in `directory`, on the CPU and in evaluation mode.

    The only code that model.json can select is its generator's `module:Class`: call
    `check_code_trust` first for a model that this process did not train. The trainer's settings
    are not parsed, since `extra_losses` names code that only training needs.

    Args:
        directory: The model's directory.
        rerank: Whether the generator reranks its candidates, if it was configured to.

    Raises:
        UserError: A file is missing or damaged, or does not match the generator's code.
    """
    description = read_description(directory)
    config, style_count = description["config"], len(description["styles"])
    generator_class = get_generator_class(str(config.get("generator")))
    vocabulary = Vocabulary(description["vocabulary"])
    # The initial weights are overwritten, so drawing them must not advance the caller's RNG.
    with _translate_load_errors(directory / DESCRIPTION_FILE), torch.random.fork_rng(devices=[]):
        settings = generator_class.settings_class(**_select_generator_values(config))
        generator = generator_class.rebuilt(
            settings, vocabulary, style_count, description["blueprint"]
        )
    with _translate_load_errors(directory / WEIGHTS_FILE):
        generator.load_files(directory)
    if not rerank:
        generator.skip_reranking()
    return generator.eval().requires_grad_(False)


def _is_name_list(value: object) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(isinstance(v, str) for v in value)


def _select_generator_values(config: Mapping[str, Any]) -> dict[str, Any]:
    references = str(config.get("extra_losses", "")).split("+")
    loss_names = [reference.partition(":")[2] for reference in references]
    loss_keys = {f"{name}_{suffix}" for name in loss_names for suffix in ("weight", "entry")}
    return {key: value for key, value in config.items() if key not in TRAINER_KEYS | loss_keys}


@contextmanager
def _translate_load_errors(path: Path) -> Iterator[None]:
    """Raise any exception of the block as a `UserError` that names `path`."""
    try:
        yield
    except Exception as error:  # a damaged file can make a constructor raise any type
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300)
        raise UserError(
            f"Cannot load {path} ({cause}). It is damaged, or does not fit its generator's code: "
            "copy the model's directory again, or train it again."
        ) from error
