# The loss-sequentiality paper's 57 configurations, for the editor with short epochs.
language_model: kenlm
decoding: greedy    # reranking would hide what the losses teach
loss_order:
  [rec-bt-class, rec-class-bt, bt-rec-class, bt-class-rec, class-rec-bt, class-bt-rec, together]
period: [1, 3, 5]
classifiers: [cnn, bert, cnn+bert]

epochs: 20
patience: 20
steps_per_epoch: 25
batch_size: 48
learning_rate: 8.0e-3
warmup_steps: 15
