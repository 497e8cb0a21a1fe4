# Fine-tunes flan-t5-small on a corpus's training pairs, on two CPU cores:
#
#     tst-search train seq2seq-cpu --data pairs.tsv --out runs/one
#     tst-search run seq2seq-cpu --data pairs.tsv --out runs/search

without_pairs: seq2seq-unpaired-cpu

trials: 4
time: 42m           # whichever limit comes first
cpus: 2
seeds: 1
pruner: none
baseline: none
initial_trials: [{epochs: 3}]

generator: seq2seq
pretrained: google/flan-t5-small
loss_order: sup
learning_rate: 7.0e-4
# Trials that differ only in this decoding key share one training run.
style_penalty: [2.5, 5]
beam_size: 3
epochs: [2, 3]      # `train` takes the first
steps_per_epoch: 240
epoch_metric: g2
