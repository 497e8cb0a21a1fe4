# The loss-sequentiality paper's whole experiment: (6 orders x 3 periods + together) x 3 classifier
# combinations, which is 57 trials of two bert-base models. It is meant for GPUs. The
# leaders, and the best sequence against `together`, then train again on more seeds.
#
#     tst-search run loss-sequentiality --out runs/sequentiality
#
# The first value of each list is the paper's best.

sampler: grid   # as in the paper. For a fraction of the cost, delete these two lines
pruner: none    # and set trials or time.

data: yelp-full

generator: bert
pretrained: google-bert/bert-base-uncased
bert_model: google-bert/bert-base-uncased   # the classifier
loss_order:
  - rec-bt-class
  - rec-class-bt
  - bt-rec-class
  - bt-class-rec
  - class-rec-bt
  - class-bt-rec
  - together
period: [3, 1, 5]
classifiers: [cnn+bert, cnn, bert]

train_sentences: 35000
max_words: 15
batch_size: 8
steps_per_epoch: 4375   # one pass over the training set
epochs: 20
learning_rate: 5.0e-6
