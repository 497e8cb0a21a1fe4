"""The baseline for `bert`: the same step as a plain transformers loop.

It has no cache, pads to the longest sentence allowed, and uses BERT's whole vocabulary.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertLMHeadModel, BertModel

PADDED_LENGTH = 16  # 15 words and EOS
_BOS, _EOS = 2, 3


class PlainBert(nn.Module):
    """A BERT encoder-decoder from `directory`, with its optimizer and a frozen critic."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        super().__init__()
        self.encoder = BertModel.from_pretrained(directory, add_pooling_layer=False)
        self.decoder = BertLMHeadModel.from_pretrained(
            directory, is_decoder=True, add_cross_attention=True
        )
        hidden_size = self.encoder.config.hidden_size
        self.styles = nn.Embedding(2, hidden_size)
        self.join = nn.Linear(2 * hidden_size, hidden_size)
        self.optimizer = torch.optim.AdamW(self.to(device).train().parameters(), 5e-6)
        # A frozen TextCNN, of the critic's size.
        self.cnn_words = nn.Linear(self.encoder.config.vocab_size, 64, bias=False)
        self.cnn = nn.ModuleList(nn.Conv1d(64, 64, k) for k in (2, 3, 4))
        self.cnn_output = nn.Linear(3 * 64, 2)
        for module in (self.cnn_words, self.cnn, self.cnn_output):
            module.to(device).requires_grad_(False)

    def train_step(self, ids: Tensor, styles: Tensor) -> None:
        """Take a step of all three losses, with `class` on the reconstruction and the transfer."""
        ids = F.pad(ids, (0, PADDED_LENGTH - ids.shape[1]))
        ids = ids.scatter(1, (ids != 0).sum(1, keepdim=True), _EOS)
        content = self.encoder(ids, attention_mask=ids != 0).last_hidden_state
        source_states = self._add_style(content, styles)
        target_states = self._add_style(content, 1 - styles)
        reconstruction, transfer = self._generate(source_states), self._generate(target_states)
        embeddings = transfer @ self.encoder.embeddings.word_embeddings.weight
        cycle_content = self.encoder(inputs_embeds=embeddings).last_hidden_state
        cycle_states = self._add_style(cycle_content, styles)
        loss = self._compute_nll(source_states, ids) + self._compute_nll(cycle_states, ids)
        loss = loss + self._compute_style_loss(reconstruction, styles)
        loss = loss + self._compute_style_loss(transfer, 1 - styles)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def _add_style(self, content: Tensor, styles: Tensor) -> Tensor:
        return self.join(torch.cat([content, self.styles(styles)[:, None].expand_as(content)], -1))

    def _compute_nll(self, source: Tensor, ids: Tensor) -> Tensor:
        inputs = F.pad(ids[:, :-1], (1, 0), value=_BOS)
        logits = self.decoder(inputs, encoder_hidden_states=source, use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), ids.flatten(), ignore_index=0)

    def _generate(self, source: Tensor) -> Tensor:
        table = self.decoder.bert.embeddings.word_embeddings.weight
        inputs, probabilities = table[_BOS].expand(len(source), 1, -1), []
        for _ in range(PADDED_LENGTH):
            output = self.decoder(
                inputs_embeds=inputs,
                encoder_hidden_states=source,
                use_cache=False,
                logits_to_keep=1,
            )
            probabilities.append(F.gumbel_softmax(output.logits))
            inputs = torch.cat([inputs, probabilities[-1] @ table], 1)
        return torch.cat(probabilities, 1)

    def _compute_style_loss(self, probabilities: Tensor, styles: Tensor) -> Tensor:
        embeddings = self.cnn_words(probabilities).mT
        features = torch.cat([layer(embeddings).relu().amax(-1) for layer in self.cnn], -1)
        return F.cross_entropy(self.cnn_output(features), styles)
