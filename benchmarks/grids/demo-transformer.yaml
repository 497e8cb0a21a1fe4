# The same 57 configurations, for a small Style Transformer on the synthetic demo corpus.
# Its `rec` is plain word dropout, which teaches no transfer.
language_model: kenlm
generator: style_transformer
width: 48
layers: 1
tie_output: true
loss_order:
  [rec-bt-class, rec-class-bt, bt-rec-class, bt-class-rec, class-rec-bt, class-bt-rec, together]
period: [1, 3, 5]
classifiers: [cnn, bert, cnn+bert]

epochs: 20
patience: 20
steps_per_epoch: 25
batch_size: 24
learning_rate: 8.0e-3
warmup_steps: 15
decay: linear
