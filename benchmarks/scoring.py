"""Time `score` against a plain batched GPT-2 loop, each as a whole command on the same outputs.

python -m benchmarks.scoring PREFIX --data DIR

The style classifier is trained first if it is not cached. The perplexity cache starts empty.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_BATCH_SIZE = 32


def compute_baseline_perplexity(model_directory: str, sentences: list[str]) -> float:
    """Return the perplexity of `sentences` from unsorted padded batches, as most scripts do."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(model_directory)
    total_nll, token_count = 0.0, 0
    with torch.inference_mode():
        for start in range(0, len(sentences), _BATCH_SIZE):
            lines = [tokenizer.bos_token + line for line in sentences[start : start + _BATCH_SIZE]]
            batch = tokenizer(lines, padding=True, return_tensors="pt")
            labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            batch_token_count = int(batch["attention_mask"][:, 1:].sum())
            mean_nll = model(**batch, labels=labels, use_cache=False).loss.item()
            total_nll += mean_nll * batch_token_count
            token_count += batch_token_count
    return math.exp(total_nll / token_count)


def _time_command(
    arguments: list[str], environment: dict[str, str], stdin: str = ""
) -> tuple[float, float]:
    """Run Python with `arguments`, and return its seconds and the perplexity that it prints."""
    start_time = time.perf_counter()
    stdout = subprocess.check_output(
        [sys.executable, *arguments], env=os.environ | environment, input=stdin, text=True
    )
    return time.perf_counter() - start_time, json.loads(stdout)["ppl"]


def main() -> None:
    # Imported here, so that the baseline's process does not import tst_search.
    from tst_search import load_corpus
    from tst_search.device import DeviceConfig, count_usable_cores
    from tst_search.evaluation.output_files import read_outputs
    from tst_search.evaluation.perplexity.causal_lm import GPT2
    from tst_search.evaluation.style_accuracy.cnn import CnnStyleClassifier
    from tst_search.modeling import pretrained
    from tst_search.storage.cache import get_cache_directory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix")
    parser.add_argument("--data", required=True)
    arguments = parser.parse_args()
    corpus = load_corpus(arguments.data)
    device_config = DeviceConfig.detect(threads=count_usable_cores())
    sentences = [line for lines in read_outputs(corpus, arguments.prefix, "all") for line in lines]
    CnnStyleClassifier(corpus, device_config).predict_styles([])
    baseline_script = (
        "import json, sys; from benchmarks.scoring import compute_baseline_perplexity; "
        "print(json.dumps({'ppl': compute_baseline_perplexity(*json.load(sys.stdin))}))"
    )
    baseline_input = json.dumps([str(pretrained.locate(GPT2)), sentences])
    score_arguments = ["-m", "tst_search", "score", arguments.prefix]
    score_arguments += ["--data", arguments.data, "--json"]
    with tempfile.TemporaryDirectory() as cache_directory:
        shutil.copytree(get_cache_directory() / "classifiers", Path(cache_directory, "classifiers"))
        environment = {
            "TST_SEARCH_CACHE": cache_directory,
            "OMP_NUM_THREADS": str(device_config.threads),
        }
        baseline_seconds, expected = _time_command(
            ["-c", baseline_script], environment, baseline_input
        )
        cold_seconds, actual = _time_command(score_arguments, environment)
        cached_seconds, _ = _time_command(score_arguments, environment)
    print(f"{len(sentences):,} sentences; {device_config}")
    print(f"plain loop     {baseline_seconds:5.1f} s  perplexity {expected:.3f}")
    print(f"score, new     {cold_seconds:5.1f} s  perplexity {actual:.3f}")
    print(f"score, cached  {cached_seconds:5.1f} s")
    speedup, difference = baseline_seconds / cold_seconds, abs(actual / expected - 1)
    print(f"{speedup:.2f}x as fast; the perplexities differ by {difference:.4%}")


if __name__ == "__main__":
    main()
