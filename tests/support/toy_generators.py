"""Custom generators and losses, written as a user would write them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from zlib import crc32

import torch
from torch import nn
from torch.nn import functional as F
from tst_search.trainables.style_transformer import StyleTransformer, StyleTransformerSettings

from tst_search import Generator, Settings
from tst_search.corpus.sentences import Sentences, SoftSentences
from tst_search.corpus.vocabulary import BOS, EOS, PAD


@dataclass(frozen=True, kw_only=True)
class TinySettings(Settings):
    hidden: int = 32


class TinyAutoregressive(Generator):
    """A GRU encoder and decoder, with word dropout and straight-through Gumbel decoding."""

    settings_class = TinySettings

    def __init__(self, settings, vocabulary, style_count):
        super().__init__(settings, vocabulary, style_count)
        self.words = nn.Parameter(0.3 * torch.randn(len(vocabulary), settings.hidden))
        self.styles = nn.Embedding(style_count, settings.hidden)
        self.encoder = nn.GRU(settings.hidden, settings.hidden, batch_first=True)
        self.decoder = nn.GRU(settings.hidden, settings.hidden, batch_first=True)
        self.output = nn.Linear(settings.hidden, len(vocabulary))

    def _encode(self, source, styles):
        states, _ = self.encoder(source.embed(self.words))
        return ((states * source.mask[..., None]).mean(1) + self.styles(styles))[None].float()

    def _decode(self, source, styles, select_next):
        state = self._encode(source, styles)
        word, steps = self.words[BOS].expand(len(styles), 1, -1), []
        for _ in range(source.ids.shape[1]):
            output, state = self.decoder(word, state)
            steps.append(select_next(self.output(output).float()))
            word = steps[-1] @ self.words
        probabilities = torch.cat(steps, 1)
        ids = probabilities.argmax(-1)
        return SoftSentences(ids.masked_fill((ids == EOS).cumsum(1) > 0, PAD), probabilities)

    def corrupt(self, batch):
        ids = batch.sentences.ids
        return Sentences(ids.masked_fill(torch.rand(ids.shape, device=ids.device) < 0.1, PAD))

    def nll(self, source, styles, target):
        inputs = F.embedding(F.pad(target.ids, (1, 0), value=BOS), self.words)
        labels = target.with_end()
        logits = self.output(self.decoder(inputs, self._encode(source, styles))[0]).float()
        return F.cross_entropy(logits.mT, labels, ignore_index=PAD, reduction="none").sum(1)

    def generate(self, source, styles):
        return self._decode(source, styles, lambda logits: F.gumbel_softmax(logits, hard=True))

    def rewrite(self, sentences, style):
        source = Sentences.of([self.vocabulary.encode(s) for s in sentences], self.device)
        styles = torch.full((len(sentences),), style, device=self.device)
        size = len(self.vocabulary)
        result = self._decode(source, styles, lambda x: F.one_hot(x.argmax(-1), size).float())
        return [self.vocabulary.decode(row) for row in result.ids.tolist()]


def brevity(step):
    """Return a custom loss: the mean square of the transfer's embeddings."""
    return step.transfer.embed(step.generator.words).square().mean()


@dataclass(frozen=True, kw_only=True)
class FaultySettings(TinySettings):
    fault: Literal["none", "raise", "nan", "die", "pad", "copy"] = "none"
    repair_marker: str = "/nonexistent"  # once this file exists, `raise` does not raise


class Faulty(TinyAutoregressive):
    """Injects the failure `fault`. With `none`, it replaces a few lines and is eligible."""

    settings_class = FaultySettings

    def nll(self, source, styles, target):
        if self.settings.fault == "raise" and not Path(self.settings.repair_marker).exists():
            raise RuntimeError("told to fail")
        if self.settings.fault == "die":
            os._exit(1)
        nll = super().nll(source, styles, target)
        return nll * torch.nan if self.settings.fault == "nan" else nll

    def rewrite(self, sentences, style):
        phrase = ["the food was awful .", "the food was great ."][style]
        if self.settings.fault == "pad":
            return [f"{s} {phrase} {phrase}" for s in sentences]
        if self.settings.fault == "copy":
            return list(sentences)
        return [phrase if crc32(s.encode()) % 8 == 0 else s for s in sentences]


@dataclass(frozen=True, kw_only=True)
class OutOfMemorySettings(StyleTransformerSettings):
    room: int = 0


class OutOfMemoryGenerator(StyleTransformer):
    """Raises `torch.OutOfMemoryError` on a batch of more than `room` sentences."""

    settings_class = OutOfMemorySettings

    def init_decoder(self, embeddings, mask, styles):
        if len(embeddings) > self.settings.room:
            raise torch.OutOfMemoryError
        return super().init_decoder(embeddings, mask, styles)
