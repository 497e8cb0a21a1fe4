"""Run the ablations of the Style Transformer paper (Table 5), with a small model on `demo`.

python benchmarks/ablation.py OUTPUT_DIRECTORY
"""

import sys

import tst_search

OVERRIDES = {
    "min_count": 3,
    "width": 64,
    "layers": 2,
    "tie_output": True,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "decay": "linear",
    "steps_per_epoch": 450,
    "epochs": 3,
    "n_d": 2,
    "n_f": 2,
    "discriminator_width": 64,
    "discriminator_layers": 1,
    "discriminator_learning_rate": 1e-3,
    "max_words": None,
    "judge": "fasttext",
    "language_model": "kenlm",
}
METRIC_NAMES = ("sta", "bleu_h4", "self_bleu", "copy_rate", "ppl")


def main(output_directory: str) -> None:
    results = tst_search.run(
        "style-transformer-ablation", data="demo", out=output_directory, overrides=OVERRIDES
    )
    print("configuration", "state", *METRIC_NAMES, sep="\t")
    for trial in sorted(results.trials, key=lambda trial: trial.name):
        values = [
            f"{trial.metrics[key]:.1f}" if key in trial.metrics else "-" for key in METRIC_NAMES
        ]
        print(trial.name, trial.state, *values, sep="\t")


if __name__ == "__main__":
    main(sys.argv[1])
