# The best model for Yelp reviews that two CPU cores find within an hour:
#
#     tst-search run yelp-best --data DIRECTORY --out runs/best
#
# Language model reranking (decoding: polished) takes most of the time. See docs/editor.md.

trials: 12          # the last six are matched pairs of the best sequence and `together`
time: 55m           # whichever limit comes first
leaders: 1
pruner: none        # greedy validation scores are a poor predictor of the reranked score
# Perplexity trades off against BLEU. The extra 0.5 is a margin for the holdout split.
constraints: [sta >= 92, bleu_h4 >= 60.5]

generator: editor
extra_losses: tst_search.trainables.editor:distil
loss_order:
  - rec-class-bt-distil
  - rec-bt-class-distil
  - bt-rec-class-distil
  - together
period: 2
classifiers: cnn

# Trials that differ only in these decoding keys share one training run.
decoding: polished
editor_weight: {low: 0.7, high: 1.1}
polish_weight: {low: 1.25, high: 1.55}
word_bonus: {low: 5, high: 7}

edit_words: 3000
marker_ratio: 2.5
drop_weight: 1.5
insert_rate: 0.2
bt_weight: 0.2
class_weight: 0.15
learning_rate: 6.0e-3
epochs: 8
patience: 8
steps_per_epoch: 100
epoch_metric: g2
