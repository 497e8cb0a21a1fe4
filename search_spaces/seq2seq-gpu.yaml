# Loss orders for flan-t5-base on a corpus's training pairs, with the unpaired losses. It is meant
# for a GPU, and has not been run on one.
#
#     tst-search run seq2seq-gpu --data pairs.tsv --out runs/t5-base

without_pairs: seq2seq-unpaired-gpu

trials: 24
memory_gb: 12

generator: seq2seq
pretrained: google/flan-t5-base
supervised: true    # `together` includes sup
loss_order:
  - sup
  - sup-class
  - sup-rec+bt+class
  - rec-sup-bt+class
  - together
period: [2, 1]
classifiers: [cnn, bert]
learning_rate: {low: 1.0e-4, high: 6.0e-4, log: true}
class_weight: {low: 0.3, high: 3, log: true}

dropout: 0.1
beam_size: 4
style_penalty: 2.5
batch_size: 32
epochs: 6
steps_per_epoch: 400
epoch_metric: g2
