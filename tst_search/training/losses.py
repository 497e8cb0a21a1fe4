"""The reconstruction, back-translation, style classification and supervised losses.

Equation numbers refer to the loss-sequentiality (LS) and Style Transformer (ST) papers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from tst_search.corpus.batching import Batch
from tst_search.corpus.pair_batching import PairBatch
from tst_search.corpus.sentences import Sentences
from tst_search.errors import UserError
from tst_search.imports import import_object
from tst_search.modeling.generator import Generator
from tst_search.training.critics.base import Critic
from tst_search.training.loss_schedule import TOGETHER


@dataclass
class LossContext:
    """The inputs of one step's losses. Sentences are generated once, on first use."""

    generator: Generator
    batch: Batch
    seed: Callable[[str], None]  # seeds the RNG with this step's stream of that name
    critics: Sequence[Critic] = ()
    reconstructs: bool = False  # whether `generated` includes the reconstruction
    pairs: PairBatch | None = None  # present while `sup` is active

    @cached_property
    def generated(self) -> list[tuple[Sentences, Tensor]]:
        """The transfer, then any reconstruction, each with its (B,) target styles."""
        self.seed("transfer")
        target_styles = [self.batch.target_styles]
        if self.reconstructs:
            target_styles.append(self.batch.styles)
        results = self.generator.generate_each(self.batch.sentences, target_styles)
        return list(zip(results, target_styles, strict=True))

    @property
    def transfer(self) -> Sentences:
        """The batch's sentences, generated in other styles."""
        return self.generated[0][0]


def compute_reconstruction_loss(step: LossContext) -> Tensor:
    """Return the mean NLL of the batch given its corruption: LS equation 2, ST equation 6."""
    batch = step.batch
    return step.generator.nll(step.generator.corrupt(batch), batch.styles, batch.sentences).mean()


def compute_back_translation_loss(step: LossContext) -> Tensor:
    """Return the mean NLL of the batch given its transfer: LS equation 4, ST equation 7."""
    transfer = step.transfer
    step.seed("bt")
    return step.generator.nll(transfer, step.batch.styles, step.batch.sentences).mean()


def compute_style_classification_loss(step: LossContext) -> Tensor:
    """Sum each critic's NLL of the target styles: LS equations 3 and 6, ST equations 8 and 9."""
    terms = [
        sentences.attach_gradient(critic.nll(sentences, styles)).mean()
        for critic in step.critics
        for sentences, styles in step.generated
    ]
    return torch.stack(terms).sum()


def compute_supervised_loss(step: LossContext) -> Tensor:
    """Return the mean NLL of the rewrites in a batch of training pairs, given their sources."""
    assert step.pairs, "the trainer loads pairs while `sup` is active"
    pairs = step.pairs
    return step.generator.nll(pairs.sources, pairs.target_styles, pairs.rewrites).mean()


Loss = Callable[[LossContext], Tensor]
SUPERVISED = "sup"  # the name of `compute_supervised_loss`
# The losses that need no pairs, which every `together` has.
LOSSES: dict[str, Loss] = {
    "rec": compute_reconstruction_loss,
    "bt": compute_back_translation_loss,
    "class": compute_style_classification_loss,
}


@cache
def parse_extra_losses(extra_losses: str) -> dict[str, str]:
    """Return the `module:function` of each loss in `extra_losses`, by function name.

    Raises:
        UserError: A reference is malformed, is not an importable function, or repeats a name.
    """
    references = [part.strip() for part in extra_losses.split("+")]
    references_by_name: dict[str, str] = {}
    for reference in [] if extra_losses.lower() == "none" else sorted(references):
        name = reference.partition(":")[2]
        if not (name.isidentifier() and name.islower()):
            raise UserError(
                f"extra_losses: expected module:function, with the function's name in lower case, "
                f"not '{reference}'."
            )
        if name in (*LOSSES, SUPERVISED, *references_by_name, TOGETHER):
            raise UserError(f"extra_losses: the name '{name}' is taken. Rename that function.")
        if not callable(import_object("extra_losses", reference)):
            raise UserError(f"extra_losses: '{reference}' is not a function.")
        references_by_name[name] = reference
    return references_by_name


def is_capturable(name: str, loss: Loss) -> bool:
    """Return whether a CUDA graph may hold `loss`. A custom one sets `capturable = True`."""
    return name in LOSSES or getattr(loss, "capturable", False)


def get_loss_functions(extra_losses: str) -> dict[str, Loss]:
    """Return the built-in loss functions and those of `extra_losses`, by name."""
    references = parse_extra_losses(extra_losses)
    extra_functions = {name: import_object("extra_losses", references[name]) for name in references}
    return LOSSES | {SUPERVISED: compute_supervised_loss} | extra_functions
