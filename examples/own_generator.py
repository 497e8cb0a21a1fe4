"""Search the settings of a custom generator: a GRU that copies or replaces each word.

python examples/own_generator.py [CORPUS]
"""

import sys
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

import tst_search
from tst_search.corpus.sentences import Sentences, SoftSentences
from tst_search.corpus.vocabulary import UNK


@dataclass(frozen=True, kw_only=True)
class ReplacerSettings(tst_search.Settings):
    hidden_size: int = 64
    noise: float = 0.2


class Replacer(tst_search.Generator):
    settings_class = ReplacerSettings

    def __init__(self, settings, vocabulary, style_count):
        super().__init__(settings, vocabulary, style_count)
        hidden_size = settings.hidden_size
        self.words = nn.Parameter(0.3 * torch.randn(len(vocabulary), hidden_size))
        self.styles = nn.Embedding(style_count, hidden_size)
        self.encoder = nn.GRU(hidden_size, hidden_size, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * hidden_size, len(vocabulary))
        self.copy_gate = nn.Linear(2 * hidden_size, 1)

    def forward(self, source, styles):
        """Return the (B, L, V) word logits for `source` in the target `styles`."""
        states, _ = self.encoder(source.embed(self.words) + self.styles(styles)[:, None])
        copy_bias = (6 + self.copy_gate(states).float()) * (source.ids != UNK)[..., None]
        return self.output(states).float().scatter_add(-1, source.ids[..., None], copy_bias)

    def corrupt(self, batch):
        ids, mask = batch.sentences.ids, batch.sentences.mask
        noise_mask = mask & (torch.rand(ids.shape, device=ids.device) < self.settings.noise)
        return Sentences(ids.masked_fill(noise_mask, UNK))

    def nll(self, source, styles, target):
        nll = F.cross_entropy(self(source, styles).mT, target.ids, reduction="none")
        return (nll * target.mask).sum(1)

    def generate(self, source, styles):
        one_hot = F.gumbel_softmax(self(source, styles), hard=True)
        return SoftSentences(one_hot.argmax(-1) * source.mask, one_hot)

    def rewrite(self, sentences, style):
        source = Sentences.of([self.vocabulary.encode(text) for text in sentences], self.device)
        styles = torch.full((len(sentences),), style, device=self.device)
        ids = self(source, styles).argmax(-1) * source.mask
        return [self.vocabulary.decode(row) for row in ids.tolist()]


space = {
    "generator": "__main__:Replacer",  # define it in a module to load the saved model later
    "loss_order": ["rec-bt+class", "together"],
    "noise": {"low": 0.1, "high": 0.3},
    "class_weight": 1,
    "epochs": 4,
    "learning_rate": 1e-2,
    "warmup_steps": 10,
    "language_model": "distilbert/distilgpt2",
    "epoch_metric": "g2",
}
data = sys.argv[1] if len(sys.argv) > 1 else "demo"
results = tst_search.run(space, data=data, out="runs/own-generator", trials=2)
print(results.to_dataframe()[["loss_order", "noise", "state", "sta", "self_bleu"]])
