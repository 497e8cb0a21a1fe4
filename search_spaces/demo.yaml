# A first search, on the synthetic demo corpus. It takes a minute or two on two CPU cores:
#
#     tst-search run demo --out runs/demo
#
# A list is a choice, and its first value is the default.

data: demo
trials: 12
seeds: 2                                # per leader; the sequencing test gets three matched pairs
time: 150s                              # whichever limit comes first
english_language_model: distilbert/distilgpt2   # smaller than the default, GPT-2

generator: editor
decoding: greedy    # without reranking, the scores reflect the training losses alone
loss_order:
  - rec-class-bt
  - rec-bt-class
  - bt-rec-class
  - bt-class-rec
  - class-rec-bt
  - class-bt-rec
  - together
period: [1, 2]      # epochs between the entries of consecutive losses
classifiers: [cnn, none]
discriminator: [none, conditional, multiclass]

epochs: 5
steps_per_epoch: 30
batch_size: 32
learning_rate: 8.0e-3
warmup_steps: 15
epoch_metric: g2    # computes perplexity only for each trial's best epoch
