# The loss-sequentiality paper's model with a two-layer BERT, sized for two CPU cores:
#
#     tst-search run bert-cpu --data DIRECTORY --out runs/bert-cpu

memory_gb: 2
seeds: 1            # only two trials fit in 15 minutes
baseline: none

generator: bert
pretrained: google/bert_uncased_L-2_H-128_A-2
dropout: 0
min_count: 40       # rarer words are out of vocabulary, and are copied

loss_order: [rec-bt-class, rec-class-bt]
period: 3
classifiers: cnn+bert
class_on_reconstruction: false
bt_weight: 0.5
class_weight: 2

epochs: 10
steps_per_epoch: 250
batch_size: 48
learning_rate: 2.0e-3
warmup_steps: 50
decay: linear
epoch_metric: g2    # computes perplexity only for each trial's best epoch
