"""Time both papers' generators at their full size, against baselines on the same batches.

python -m benchmarks.training [style_transformer] [bert] [--data DIR] [--authors DIR]

It uses random weights, downloads nothing, and needs only torch, transformers and sacrebleu.
`--authors` is your own copy of fastnlp/style-transformer, the baseline for `style_transformer`.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers

from benchmarks.plain_bert import PlainBert
from tst_search.corpus import load_corpus
from tst_search.corpus.batching import BucketBatchLoader
from tst_search.corpus.corpus import Corpus
from tst_search.corpus.vocabulary import EOS, PAD, UNK
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.trainer import Trainer

RoundFunction = Callable[[int], object]  # runs the steps of the round with this index
STEPS_PER_ROUND = 5  # generator steps
GRAPH_WARMUP_STEPS = 100


def generate_synthetic_corpus() -> Corpus:
    """Return random words, with about Yelp's vocabulary size and sentence lengths."""
    rng = np.random.default_rng(0)
    lengths = rng.normal(9.5, 3.5, 20_000).round().clip(2, 15).astype(int)
    lines = [" ".join(f"w{i}" for i in rng.integers(7500, size=(n,))) for n in lengths]
    train = [lines[::2], lines[1::2]]
    return Corpus(name="random", styles=("0", "1"), train=train, dev=[[], []], test=train)


def get_trainer_builders(
    values: dict[str, Any], context: TrainingContext
) -> dict[str, Callable[[], RoundFunction]]:
    """Return a `Trainer` factory for the settings `values`, by precision and CUDA graph mode."""

    def build(precision: str, uses_graphs: bool) -> RoundFunction:
        with patch.dict(os.environ, TST_SEARCH_CUDA_GRAPHS=str(int(uses_graphs))):
            trainer = Trainer(Config.from_dict(values | {"precision": precision}), 0, context)
        if uses_graphs:  # until every common length bucket has its graph
            start_time = time.perf_counter()
            trainer.train(GRAPH_WARMUP_STEPS)
            seconds = round(time.perf_counter() - start_time, 1)
            print(f"{GRAPH_WARMUP_STEPS} first steps: {seconds} s ({trainer.description})")
        return lambda _: trainer.train(STEPS_PER_ROUND)

    modes = {"": False}
    if context.device_config.device.type == "cuda":
        modes = {" eager": False, " graphs": True}
    return {
        precision + suffix: partial(build, precision, uses_graphs)
        for precision in dict.fromkeys(["fp32", context.device_config.precision])
        for suffix, uses_graphs in modes.items()
    }


def create_batch_loader(
    values: dict[str, Any], context: TrainingContext, stream: str
) -> BucketBatchLoader:
    """Return the loader that a `Trainer` with the settings `values` uses for `stream`."""
    settings, device = Config.from_dict(values).trainer, context.device_config.device
    dataset = context.get_training_subset(settings)
    return BucketBatchLoader(
        dataset, batch_size=settings.batch_size, seed_key=(0, stream), device=device
    )


def build_authors_baseline(
    directory: Path, values: dict[str, Any], context: TrainingContext
) -> RoundFunction:
    """Return a round of the authors' step functions in `directory`, with their default settings.

    Data loading and evaluation are excluded.
    """
    for name, attribute in (("evaluator", "Evaluator"), ("data", "load_dataset")):
        sys.modules[name] = ModuleType(name)
        setattr(sys.modules[name], attribute, None)
    sys.path.insert(0, str(directory))
    main, train = import_module("main"), import_module("train")
    config = main.Config()
    words = context.get_dataset(Config.from_dict(values).trainer).vocabulary.words
    specials = {"<pad>": PAD, "<eos>": EOS, "<unk>": UNK}
    vocabulary = type("Vocabulary", (list,), {"stoi": specials})(words)
    models = SimpleNamespace(
        f=main.StyleTransformer(config, vocabulary).to(config.device),
        d=main.Discriminator(config, vocabulary).to(config.device),
    )
    generator_optimizer, discriminator_optimizer = (
        torch.optim.Adam(model.parameters(), 1e-4) for model in (models.f, models.d)
    )
    common_arguments = config, vocabulary, models.f, models.d

    def get_batch_pairs(
        stream: str, round_index: int, step_count: int
    ) -> list[tuple[torch.Tensor, ...]]:
        """Join halves of two batches per step, as their loader sorts each style separately."""
        loader = create_batch_loader(values, context, stream)
        halves = [
            loader[round_index * step_count + i].sentences.with_end().chunk(2)
            for i in range(step_count)
        ]
        return [(halves[i][0], halves[i - 1][1]) for i in range(step_count)]

    def run_round(round_index: int) -> None:
        for batch in get_batch_pairs("discriminator", round_index, config.iter_D):
            train.d_step(*common_arguments, discriminator_optimizer, batch, 1.0)
        for batch in get_batch_pairs("generator", round_index, config.iter_F):
            train.f_step(*common_arguments, generator_optimizer, batch, 1.0, 1.0)

    return run_round


def save_random_bert(directory: Path, corpus: Corpus, **sizes: Any) -> None:
    """Save a random BERT of `sizes` to `directory`, with `corpus`'s words as its first tokens."""
    config = transformers.BertConfig(**sizes)
    words = dict.fromkeys(word for lines in corpus.train for line in lines for word in line.split())
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words][: config.vocab_size]
    transformers.BertForMaskedLM(config).save_pretrained(directory)
    token_ids = {token: i for i, token in enumerate(tokens)}
    transformers.BertTokenizer(token_ids).save_pretrained(directory)


def build_bert_baseline(values: dict[str, Any], context: TrainingContext) -> RoundFunction:
    """Return a round of `PlainBert` steps on the batches of the settings `values`."""
    model = PlainBert(values["pretrained"], context.device_config.device)
    loader = create_batch_loader(values, context, "generator")

    def run_round(round_index: int) -> None:
        for i in range(round_index * STEPS_PER_ROUND, (round_index + 1) * STEPS_PER_ROUND):
            model.train_step(loader[i].sentences.ids, loader[i].styles)

    return run_round


def measure_seconds_per_round(run_round: RoundFunction, round_count: int) -> float:
    """Return the mean seconds of `round_count` calls of `run_round`, after one warmup call."""
    timestamps = []
    for round_index in range(1 + round_count):
        run_round(round_index)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        timestamps.append(time.perf_counter())
    return (timestamps[-1] - timestamps[0]) / round_count


def benchmark_generator(
    name: str, arguments: argparse.Namespace, context: TrainingContext, temp_directory: Path
) -> None:
    """Time the generator `name` and its baseline, and print one line of JSON."""
    values: dict[str, Any] = {"generator": name, "loss_order": "together", "max_words": 15}
    baseline: dict[str, Callable[[], RoundFunction]] = {}
    if name == "bert":
        save_random_bert(temp_directory / "bert", context.corpus)
        values |= {"pretrained": str(temp_directory / "bert"), "classifiers": "cnn"}
        baseline = {"baseline": lambda: build_bert_baseline(values, context)}
    else:
        values |= {"classifiers": "none", "discriminator": "multiclass"}
        if arguments.authors:
            baseline = {
                "baseline": lambda: build_authors_baseline(arguments.authors, values, context)
            }
    builders = baseline | get_trainer_builders(values, context)
    seconds = {
        key: measure_seconds_per_round(build(), arguments.rounds) for key, build in builders.items()
    }
    metadata = {"generator": name, "hardware": str(context.device_config)}
    if torch.cuda.is_available():
        metadata["gpu"] = torch.cuda.get_device_name()
    report: dict[str, object] = {"seconds_a_round": {k: round(s, 3) for k, s in seconds.items()}}
    if baseline_seconds := seconds.pop("baseline", None):
        report["times_as_fast"] = {
            key: round(baseline_seconds / s, 2) for key, s in seconds.items()
        }
    print(json.dumps(metadata | report), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="*", default=["style_transformer", "bert"])
    parser.add_argument("--data", help="a corpus with two styles; by default, random words")
    parser.add_argument("--authors", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    corpus = load_corpus(arguments.data) if arguments.data else generate_synthetic_corpus()
    context = TrainingContext(
        corpus, EvaluatorConfig(), DeviceConfig.detect(threads=torch.get_num_threads())
    )
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["TST_SEARCH_CACHE"] = temp_directory
        for name in arguments.generators:
            benchmark_generator(name, arguments, context, Path(temp_directory))


if __name__ == "__main__":
    main()
