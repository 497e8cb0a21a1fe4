# The Style Transformer paper's two models on its IMDb corpus. It is meant for GPUs.
#
#     tst-search run style-transformer-imdb --out runs/imdb
#
# For that paper's evaluation, add: --set judge=fasttext --set language_model=kenlm

# Train each configuration once, with no pruning and no added baseline.
pruner: none
seeds: 1
baseline: none

data: imdb

generator: style_transformer
loss_order: rec-bt+class   # 500 steps of rec alone, then all three
period: 1
steps_per_epoch: 500
classifiers: none
discriminator: [multiclass, conditional]
max_words: 32              # leaves out under 0.1% of the sentences; 15 would leave out 67%
