# Loss orders, periods and critics for the editor on Yelp reviews, sized for two CPU cores:
#
#     tst-search run yelp-cpu --data DIRECTORY --out runs/yelp
#
# A list is a choice, and its first value is the default. {low, high} is a range.

trials: 36          # the last ten are for the matched pairs and the leaders' additional seeds
time: 19m           # whichever limit comes first

generator: editor
loss_order:
  - rec-class-bt
  - rec-bt-class
  - bt-rec-class
  - bt-class-rec
  - class-rec-bt
  - class-bt-rec
  - together
period: [1, 2, 3]   # epochs between the entries of consecutive losses
classifiers: [cnn, bert, cnn+bert, none]
discriminator: [none, conditional, multiclass]

learning_rate: {low: 4.0e-3, high: 1.6e-2, log: true}
class_weight: {low: 0.1, high: 0.9, log: true}

# `--set decoding=reranked` is faster and scores lower. `polished` (yelp-best) scores higher.
decoding: rescored
edit_words: 1500
marker_ratio: 2.5
drop_weight: 1.5
insert_rate: 0.2

epoch_metric: g2
epochs: 7
steps_per_epoch: 40
batch_size: 48
warmup_steps: 15
