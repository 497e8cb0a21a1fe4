"""A style-conditioned LSTM language model of the training set."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import Batch, TokenizedDataset
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, PAD
from tst_search.device import DeviceConfig
from tst_search.modeling.auxiliary_training import AuxiliaryTrainingConfig, load_or_train_model

_EMBEDDING_SIZE, _HIDDEN_SIZE = 160, 384
_FREQUENT_WORD_COUNT = 1000  # always in the sampled softmax
_SAMPLED_WORD_COUNT = 1000  # the maximum number of other words in it
_CHUNK_SIZE = 128  # prefixes per softmax, so that their logits stay in the CPU cache


class StyleLSTM(nn.Module):
    """The style embedding is added to every input. Input and output embeddings are tied."""

    def __init__(self, vocabulary_size: int, style_count: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.1 * torch.randn(vocabulary_size, _EMBEDDING_SIZE))
        self.styles = nn.Parameter(0.1 * torch.randn(style_count, _EMBEDDING_SIZE))
        self.lstm = nn.LSTM(_EMBEDDING_SIZE, _HIDDEN_SIZE, batch_first=True)
        self.output = nn.Linear(_HIDDEN_SIZE, _EMBEDDING_SIZE)
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))

    def forward(self, sentences: Sentences, style: int) -> Tensor:
        """Return the (B,) -log p(`sentences` | `style`), computing each shared prefix once."""
        labels, vocabulary_size = sentences.with_end(), len(self.words)
        nll = torch.zeros(len(labels), device=labels.device)
        active_rows = torch.arange(len(labels), device=labels.device)
        # A prefix is encoded as parent_index * vocabulary_size + last_word.
        prefixes = torch.full_like(active_rows, BOS)
        lstm_state = self.words.new_zeros(2, 1, _HIDDEN_SIZE)
        for column in labels.T:
            is_active = column[active_rows] != PAD
            if not len(active_rows := active_rows[is_active]):
                break
            unique_prefixes, inverse = prefixes[is_active].unique(return_inverse=True)
            inputs = self.words[unique_prefixes % vocabulary_size] + self.styles[style]
            lstm_state = self._run_cell(inputs, lstm_state[:, unique_prefixes // vocabulary_size])
            states, words = self.output(lstm_state[0]), column[active_rows]
            log_normalizers = [
                F.linear(chunk, self.words, self.bias).logsumexp(1)
                for chunk in states.split(_CHUNK_SIZE)
            ]
            label_logits = self._compute_word_logits(states[inverse], words)
            nll[active_rows] += torch.cat(log_normalizers)[inverse] - label_logits
            prefixes = inverse * vocabulary_size + words
        return nll

    def compute_sampled_nll(self, batch: Batch) -> Tensor:
        """Return the mean NLL per token of `batch`, under a sampled softmax.

        The negatives are the frequent words and every `stride`-th rare word, weighted by `stride`.
        """
        labels = batch.sentences.with_end()
        inputs = F.embedding(F.pad(batch.sentences.ids, (1, 0), value=BOS), self.words)
        states, _ = self.lstm(inputs + F.embedding(batch.styles, self.styles)[:, None])
        states, labels = self.output(states[labels != PAD]), labels[labels != PAD]
        ids = torch.arange(len(self.words), device=labels.device)
        stride = max(1, math.ceil((len(ids) - _FREQUENT_WORD_COUNT) / _SAMPLED_WORD_COUNT))
        start = _FREQUENT_WORD_COUNT + int(torch.randint(stride, ()))
        negative_ids = torch.cat([ids[:_FREQUENT_WORD_COUNT], ids[start::stride]])
        bias = self.bias[negative_ids] + math.log(stride) * (negative_ids >= _FREQUENT_WORD_COUNT)
        logits = F.linear(states, F.embedding(negative_ids, self.words), bias).float()
        logits = logits.masked_fill(negative_ids == labels[:, None], -math.inf)
        label_logits = self._compute_word_logits(states, labels)
        return -F.log_softmax(torch.cat([label_logits[:, None], logits], 1), 1)[:, 0].mean()

    def _run_cell(self, inputs: Tensor, lstm_state: Tensor) -> Tensor:
        """Return the (2, B, D) hidden and cell states after one step on `inputs`.

        On a CPU, `nn.LSTM` caches megabytes for each distinct batch size, so it is not called.
        """
        input_weight, hidden_weight, *biases = self.lstm.parameters()
        gates = F.linear(inputs, input_weight, biases[0])
        gates = gates + F.linear(lstm_state[0], hidden_weight, biases[1])
        input_gate, forget_gate, cell_input, output_gate = gates.chunk(4, 1)
        cell = forget_gate.sigmoid() * lstm_state[1] + input_gate.sigmoid() * cell_input.tanh()
        return torch.stack([output_gate.sigmoid() * cell.tanh(), cell])

    def _compute_word_logits(self, states: Tensor, words: Tensor) -> Tensor:
        return (states * F.embedding(words, self.words)).sum(1) + self.bias[words]


def load_or_train_lstm(
    dataset: TokenizedDataset, max_steps: int, device_config: DeviceConfig
) -> nn.Module:
    """Return the frozen LSTM of `dataset`, trained for `max_steps` at most on `device_config`."""
    config = AuxiliaryTrainingConfig(
        name="lstm",
        architecture=(_EMBEDDING_SIZE, _HIDDEN_SIZE, _FREQUENT_WORD_COUNT, _SAMPLED_WORD_COUNT),
        learning_rate=6e-3,
        max_steps=max_steps,
        max_epochs=3,
        batch_size=96,
        data_fraction=1.0,
    )
    sizes = len(dataset.vocabulary), dataset.style_count
    return load_or_train_model(
        lambda: StyleLSTM(*sizes),
        config,
        dataset,
        device_config,
        loss=StyleLSTM.compute_sampled_nll,
    )
