"""Search for the Pareto front of style and content, and rewrite with each of its models.

python examples/two_objectives.py [CORPUS]
"""

import sys

import tst_search

space = {
    "objective": ["sta", "bleu_h4"],
    "class_weight": {"low": 0.03, "high": 3, "log": True},
    "loss_order": ["rec-class-bt", "together"],
    "decoding": "greedy",
    "epochs": 3,
    "steps_per_epoch": 25,
    "batch_size": 32,
    "learning_rate": 8e-3,
    "warmup_steps": 10,
    "language_model": "ngram",
    "meaning_model": None,
    "seeds": 1,
    "baseline": "none",
}
data = sys.argv[1] if len(sys.argv) > 1 else "demo"
results = tst_search.run(space, data=data, out="runs/two-objectives", trials=5)

sample = results.best.result.samples[0]
print(sample.source)
for record in results.pareto_front:
    rewrite = tst_search.transfer(
        results.output_directory, sample.source, to=sample.style, trial=record.trial
    )
    sta, bleu = record.metrics["sta"], record.metrics["bleu_h4"]
    print(f"trial {record.trial}: sta {sta:.1f}, bleu_h4 {bleu:.1f}: {rewrite}")
