"""The convolutional style classifier behind both the `sta` metric and the `cnn` critic."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.sentences import Sentences


class TextCNN(nn.Module):
    """Kim (2014): convolutions with several kernel sizes, and max-pooling over time."""

    def __init__(
        self,
        vocabulary_size: int,
        style_count: int,
        kernel_sizes: tuple[int, ...],
        hidden_size: int = 64,
    ) -> None:
        super().__init__()
        self.words = nn.Parameter(0.1 * torch.randn(vocabulary_size, hidden_size))
        self.kernel_sizes = kernel_sizes
        self.filters = nn.ModuleList(
            nn.Linear(size * hidden_size, hidden_size) for size in kernel_sizes
        )
        self.dropout = nn.Dropout(0.3)
        self.output = nn.Linear(len(kernel_sizes) * hidden_size, style_count)

    def forward(self, sentences: Sentences) -> Tensor:
        """Return the (B, style_count) logits of `sentences`. Padding does not affect them."""
        mask = sentences.mask[..., None]
        length, max_kernel_size = mask.shape[1], max(self.kernel_sizes)
        embeddings = F.pad(sentences.embed(self.words) * mask, (0, 0, 0, max_kernel_size - 1))
        # A window starts at each token. As matrix products these run faster than Conv1d on CPUs.
        windows = torch.cat([embeddings[:, i : i + length] for i in range(max_kernel_size)], -1)
        features = [
            layer(windows[..., : size * embeddings.shape[-1]])
            for size, layer in zip(self.kernel_sizes, self.filters, strict=True)
        ]
        pooled = (torch.cat(features, -1).relu() * mask).max(1).values
        return self.output(self.dropout(pooled))
