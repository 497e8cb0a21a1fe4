# A search for a custom corpus, in under 20 minutes on two CPU cores:
#
#     tst-search run default --data DIRECTORY_OR_TABLE --out runs/mine
#
# steps_per_epoch and min_count depend on the corpus size. The perplexity and semantic similarity
# models depend on its language.

trials: 24
time: 18m           # whichever limit comes first

generator: editor
loss_order:
  - rec-class-bt
  - rec-bt-class
  - bt-rec-class
  - bt-class-rec
  - class-rec-bt
  - class-bt-rec
  - together
period: [1, 2]
classifiers: [cnn, none]
discriminator: [none, conditional, multiclass]
learning_rate: {low: 4.0e-3, high: 1.6e-2, log: true}
class_weight: {low: 0.1, high: 0.9, log: true}

# The best edit rate depends on the task.
marker_ratio: {low: 2, high: 8, log: true}
drop_weight: {low: 0.05, high: 2, log: true}
style_weight: {low: 2, high: 12, log: true}
edit_cost: {low: 1, high: 6}

epochs: 5
batch_size: 48
warmup_steps: 15
epoch_metric: g2    # computes perplexity only for each trial's best epoch
