# Every loss order for the editor, with and without reranking, at yelp-cpu's default size.
loss_order:
  [rec-class-bt, rec-bt-class, bt-rec-class, bt-class-rec, class-rec-bt, class-bt-rec, together]
seeds: 1
baseline: none
pruner: none
decoding: [reranked, greedy]
period: 2
epochs: 7
steps_per_epoch: 40
batch_size: 48
learning_rate: 8.0e-3
warmup_steps: 15
epoch_metric: g2
