# A small Style Transformer under the paper's two discriminators, sized for two CPU cores:
#
#     tst-search run style-transformer-cpu --data DIRECTORY --out runs/style-transformer-cpu

memory_gb: 2
seeds: 1            # only two trials fit in 15 minutes
baseline: none

generator: style_transformer
width: 128
layers: 2
tie_output: true
min_count: 40       # rarer words are out of vocabulary, and are copied

loss_order: rec-bt+class
period: 2
class_weight: 1.5
classifiers: cnn
discriminator: [multiclass, conditional]
discriminator_width: 64
discriminator_layers: 1
discriminator_learning_rate: 1.0e-3
n_d: 1
n_f: 2

epochs: 8
steps_per_epoch: 300
batch_size: 48
learning_rate: 2.0e-3
warmup_steps: 50
decay: linear
epoch_metric: g2    # computes perplexity only for each trial's best epoch
