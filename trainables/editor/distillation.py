"""Sequence-level distillation of the editor's beam search into its greedy decoding."""

import torch
from torch import Tensor

from tst_search.corpus.sentences import Sentences
from tst_search.errors import UserError
from tst_search.training.losses import LossContext

from .beam_search import EditDistribution, Reranker, select_best
from .config import EditorSettings
from .model import Editor
from .ngram_lm import NgramLanguageModel
from .slots import compact_slots, to_slots

# The default weights, so that the decoding keys have no effect on training.
_TEACHER_SETTINGS = EditorSettings()


def distil(step: LossContext) -> Tensor:
    """Return the mean NLL of the beam search's transfer of each sentence in `step.batch`.

    Raises:
        UserError: If `step.generator` is not an `Editor`.
    """
    editor, batch = step.generator, step.batch
    if not isinstance(editor, Editor):
        raise UserError("extra_losses: distil is a loss of generator: editor.")
    with torch.no_grad():
        targets = _generate_targets(editor, batch.sentences, batch.target_styles)
    return editor.nll(batch.sentences, batch.target_styles, targets).mean()


def _generate_targets(editor: Editor, source: Sentences, styles: Tensor) -> Sentences:
    if not len((ngrams := editor.ngrams).keys) and editor.dataset:  # a greedy editor stores none
        ngrams = NgramLanguageModel(len(editor.vocabulary)).to(editor.device)
        ngrams.fit(editor.dataset)
    states, edit_logits = editor(source, styles)
    source_slots, slot_mask = to_slots(source)
    log_probs = editor.compute_token_log_probs(source, styles, states, torch.ones_like(slot_mask))
    log_probs = log_probs.unflatten(0, source_slots.shape)
    edit_logits = edit_logits.masked_fill(~slot_mask, -torch.inf)
    slots = source_slots.clone()
    for style in styles.unique().tolist():
        row_mask = styles == style
        reranker = Reranker(_TEACHER_SETTINGS, ngrams, editor.counts.rates, style)
        edits = EditDistribution(source_slots[row_mask], edit_logits[row_mask], log_probs[row_mask])
        slots[row_mask] = select_best(*reranker(edits))
    return Sentences(compact_slots(slots)[0])
