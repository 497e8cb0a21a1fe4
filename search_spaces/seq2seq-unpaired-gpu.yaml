# Loss orders for flan-t5-base without pairs. seq2seq-gpu selects this space for a corpus that has
# none. It is meant for a GPU, and has not been run on one.
#
#     tst-search run seq2seq-gpu --data yelp-full --out runs/t5-base

trials: 24
memory_gb: 12

generator: seq2seq
pretrained: google/flan-t5-base
extra_losses: tst_search.trainables.seq2seq:pseudo
loss_order:
  - pseudo-class
  - pseudo-rec+bt+class
  - rec-pseudo-bt+class
  - together
period: [2, 1]
classifiers: [cnn, bert]
discriminator: [none, conditional]
learning_rate: {low: 1.0e-4, high: 6.0e-4, log: true}
class_weight: {low: 0.3, high: 10, log: true}

dropout: 0.1
beam_size: 4
style_penalty: 2.5
batch_size: 32
epochs: 6
steps_per_epoch: 400
epoch_metric: g2
