# The full search, over both papers' generators at full size. It needs a GPU.
#
#     tst-search run yelp-gpu --data DIRECTORY --out runs/yelp-gpu
#
# Each generator keeps its own paper's batch size and epoch length.

trials: 100
gpus: 1             # a trial's fraction of a GPU. The default depends on its estimated memory.

generator: [bert, style_transformer]
loss_order:
  - rec-bt-class
  - rec-class-bt
  - bt-rec-class
  - bt-class-rec
  - class-rec-bt
  - class-bt-rec
  - rec-bt+class
  - together
period: [3, 1, 5]
classifiers: [cnn+bert, cnn, bert, none]
discriminator: [none, conditional, multiclass]
class_weight: {low: 0.25, high: 4, log: true}

when:               # each range is centered on that paper's learning rate
  - if: {generator: bert}
    set: {learning_rate: {low: 1.25e-6, high: 2.0e-5, log: true}}
  - if: {generator: style_transformer}
    set: {learning_rate: {low: 2.5e-5, high: 4.0e-4, log: true}}

bert_model: google-bert/bert-base-uncased
max_words: 15
