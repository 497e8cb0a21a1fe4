# The Style Transformer paper's two models, at the settings of its authors' code, which are this
# generator's defaults. It is meant for GPUs.
#
#     tst-search run style-transformer --out runs/style-transformer
#
# For that paper's evaluation, add: --set judge=fasttext --set language_model=kenlm

# Train each configuration once, with no pruning and no added baseline.
pruner: none
seeds: 1
baseline: none

data: yelp-full

generator: style_transformer
loss_order: rec-bt+class   # 500 steps of rec alone, then all three
period: 1
steps_per_epoch: 500
classifiers: none
discriminator: [multiclass, conditional]
max_words: 15              # 16 tokens with EOS
