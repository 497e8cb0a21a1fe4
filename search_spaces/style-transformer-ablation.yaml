# Table 5 of the Style Transformer paper. Its two columns share the row with no discriminator, so
# it is 11 trials. It is meant for GPUs.
#
#     tst-search run style-transformer-ablation --out runs/ablation
#
# For that paper's evaluation, add: --set judge=fasttext --set language_model=kenlm

# Train each configuration once, with no pruning and no added baseline.
pruner: none
seeds: 1
baseline: none

data: yelp-full

generator: style_transformer
loss_order:
  - rec-bt+class   # the full model
  - bt+class       # without self reconstruction
  - rec-class      # without cycle reconstruction
  - rec-bt         # without the discriminator
discriminator_samples:
  - both
  - generated      # without real samples
  - real           # without generated samples
ablate: [loss_order, discriminator_samples]   # one of these changes at a time

period: 1
steps_per_epoch: 500
classifiers: none
discriminator: [multiclass, conditional]
max_words: 15
