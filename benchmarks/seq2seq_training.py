"""Training speed of `seq2seq` against transformers' `Seq2SeqTrainer`, on one model and its pairs.

    python -m benchmarks.seq2seq_training --data pairs.tsv

Both train on the same sample of pairs, once, after two warm-up steps. `Seq2SeqTrainer` has its
default arguments, and `seq2seq` the settings of `seq2seq-cpu`. They therefore differ in batch size,
dropout and frozen parameters too. The row `matched` sets those three to `Seq2SeqTrainer`'s.
"""

import argparse
import time
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from tst_search.corpus import Corpus, load_corpus
from tst_search.corpus.raw_text import get_raw_text
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.modeling import pretrained
from tst_search.space import load_space
from tst_search.training.context import TrainingContext
from tst_search.training.trainer import Trainer

_WARMUP_STEPS = 2
_MATCHED_SETTINGS = {"batch_size": 8, "dropout": 0.1, "train_embeddings": True}


def sample_pairs(corpus: Corpus, count: int) -> Corpus:
    """Return `corpus` with `count` pairs of its first direction, and all of its sentences."""
    direction, pairs = min(corpus.pairs.items())
    indices = np.random.default_rng(0).permutation(len(pairs))[:count]
    return replace(corpus, pairs={direction: [pairs[index] for index in indices]})


def time_seq2seq(corpus: Corpus, overrides: dict[str, Any], threads: int) -> float:
    """Return the pairs per CPU second of `seq2seq-cpu` with `overrides`, on `threads` threads."""
    config = load_space("seq2seq-cpu", overrides | {"loss_order": "sup"}).get_config({})
    context = TrainingContext(corpus, EvaluatorConfig(), DeviceConfig.detect(threads=threads))
    trainer = Trainer(config, 0, context)
    trainer.train(_WARMUP_STEPS)
    trainer.steps_taken = 0  # the timed steps are exactly one pass
    step_count, start_time = corpus.pair_count // config.trainer.batch_size, time.process_time()
    trainer.train(step_count)
    return step_count * config.trainer.batch_size / (time.process_time() - start_time)


def time_seq2seq_trainer(corpus: Corpus, name: str, threads: int) -> float:
    """Return the pairs per CPU second of `Seq2SeqTrainer` on the model `name`."""
    import transformers

    torch.set_num_threads(threads)
    model = pretrained.load("AutoModelForSeq2SeqLM", name)
    tokenizer = pretrained.load("AutoTokenizer", name)
    (((_, target), pairs),) = corpus.pairs.items()
    prefix = f"{corpus.styles[target]}: "
    dataset = [tokenizer(prefix + get_raw_text(a), text_target=get_raw_text(b)) for a, b in pairs]
    step_end_times: list[float] = []

    class StepTimer(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            step_end_times.append(time.process_time())

    with TemporaryDirectory() as output_directory:
        arguments = transformers.Seq2SeqTrainingArguments(
            output_directory, report_to="none", save_strategy="no", disable_tqdm=True
        )
        step_count = len(dataset) // arguments.train_batch_size
        arguments.max_steps = _WARMUP_STEPS + step_count
        transformers.Seq2SeqTrainer(
            model,
            arguments,
            data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
            train_dataset=dataset,
            callbacks=[StepTimer()],
        ).train()
    seconds = step_end_times[-1] - step_end_times[_WARMUP_STEPS - 1]
    return step_count * arguments.train_batch_size / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A corpus with training pairs.")
    parser.add_argument("--pretrained", default="google/flan-t5-small")
    parser.add_argument("--pairs", type=int, default=192)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    corpus = sample_pairs(load_corpus(arguments.data), arguments.pairs)
    baseline = time_seq2seq_trainer(corpus, arguments.pretrained, arguments.threads)
    print(f"Seq2SeqTrainer: {baseline:.1f} pairs per CPU second", flush=True)
    for label, settings in (("seq2seq-cpu", {}), ("matched", _MATCHED_SETTINGS)):
        overrides = {"pretrained": arguments.pretrained, **settings}
        speed = time_seq2seq(corpus, overrides, arguments.threads)
        print(f"{label}: {speed:.1f} pairs per CPU second, {speed / baseline:.2f}x", flush=True)


if __name__ == "__main__":
    main()
