# Fine-tunes flan-t5-small without pairs, on two CPU cores. seq2seq-cpu selects this space for a
# corpus that has none. The loss `pseudo` trains on an editor's rewrites. Its scores have not been
# measured.
#
#     tst-search run seq2seq-cpu --data yelp --out runs/yelp-t5

trials: 6
time: 85m           # whichever limit comes first
cpus: 2
sampler: grid
seeds: 1
pruner: none
baseline: none

generator: seq2seq
pretrained: google/flan-t5-small
extra_losses: tst_search.trainables.seq2seq:pseudo
loss_order: pseudo
learning_rate: 7.0e-4
reverse_rate: [0.5, 0.0]
# Trials that differ only in this decoding key share one training run.
style_penalty: [2.5, 1, 5]
beam_size: 3
epochs: 3
steps_per_epoch: 300
epoch_metric: g2
