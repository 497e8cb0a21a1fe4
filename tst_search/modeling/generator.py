"""The generator base class, and the registry of bundled generators."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from tst_search.corpus.batching import Batch, TokenizedDataset
from tst_search.corpus.corpus import Corpus, Split
from tst_search.corpus.raw_text import get_raw_text, normalize_retaining_raw
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.device import DeviceConfig
from tst_search.errors import UserError, format_suggestion
from tst_search.imports import import_object
from tst_search.modeling.model_files import WEIGHTS_FILE
from tst_search.modeling.model_shape import ModelShape
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.pipeline import rewrite_normalized
from tst_search.modeling.postprocessing.raw_rewrites import rewrite_raw_texts
from tst_search.modeling.settings import Settings

BUNDLED_GENERATORS = {
    "editor": "tst_search.trainables.editor:Editor",
    "bert": "tst_search.trainables.bert:Bert",
    "style_transformer": "tst_search.trainables.style_transformer:StyleTransformer",
    "seq2seq": "tst_search.trainables.seq2seq:Seq2Seq",
}


class Generator(nn.Module, ABC):
    """The base class of style transfer models.

    Draw random numbers from torch's global generator, which the trainer seeds. Keep all trained
    state in parameters or buffers, since a checkpoint holds nothing else. A `styles` argument is a
    (B,) tensor of style indices.

    Args:
        settings: An instance of `settings_class`.
        vocabulary: The corpus's word vocabulary.
        style_count: The number of styles.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    loop_defaults: ClassVar[Mapping[str, Any]] = {}  # overrides of the trainer's defaults
    memory_gb: ClassVar[float] = 1.6  # a trial's host memory at the default size, including GPT-2
    # Whether a step may be captured as a CUDA graph. Each class opts in: it is not inherited.
    capturable: ClassVar[bool] = False
    # If true, training batches are `TextSentences`, and `rewrite` gets sentences of any lengths.
    has_tokenizer: ClassVar[bool] = False
    # If true, `rewrite` reads and returns raw text, whose case and spacing are not postprocessed.
    reads_raw_text: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.capturable = vars(cls).get("capturable", False)

    def __init__(self, settings: Any, vocabulary: Vocabulary, style_count: int) -> None:
        super().__init__()
        self.settings, self.vocabulary, self.style_count = settings, vocabulary, style_count

    @property
    def device(self) -> torch.device:
        """The device of the model's parameters."""
        return next(self.parameters()).device

    @classmethod
    def get_shape(cls, settings: Any) -> ModelShape | None:
        """Return the sizes that set GPU memory use for `settings`, or None to disable sharing."""
        return None

    def prepare(self, text: TokenizedDataset) -> None:
        """Set up training state from the training set `text`.

        Called once before the first step, with the model on its device.
        """

    def begin_step(self, step: int) -> None:
        """Update any schedule before a training step. `step` counts the completed steps."""

    def count_tokens(self, sentences: Sequence[str]) -> list[int]:
        """Return the length of each of the corpus's `sentences`, by which pairs are bucketed."""
        return [sentence.count(" ") + 1 for sentence in sentences]

    def get_constant_names(self) -> set[str]:
        """Return the names of the parameters that never change, which checkpoints omit."""
        return set()

    def save_files(self, directory: Path) -> None:
        """Write the weights to model.safetensors in `directory`."""
        save_weights(self, directory / WEIGHTS_FILE)

    def load_files(self, directory: Path) -> None:
        """Load what `save_files` wrote in `directory`, into a model from `rebuilt`."""
        load_model(self, directory / WEIGHTS_FILE)

    def blueprint(self) -> Any:
        """Return a JSON value that is stored with the weights and passed to `rebuilt`."""

    @classmethod
    def rebuilt(
        cls, settings: Any, vocabulary: Vocabulary, style_count: int, blueprint: Any
    ) -> Self:
        """Build a model to load stored weights into.

        `blueprint` is the stored result of `blueprint()`. The other arguments go to `__init__`.
        """
        return cls(settings, vocabulary, style_count)

    @abstractmethod
    def corrupt(self, batch: Batch) -> Sentences:
        """Return the noisy input from which the `rec` loss reconstructs `batch`."""

    @abstractmethod
    def nll(self, source: Sentences, styles: Tensor, target: Sentences) -> Tensor:
        """Return the (B,) -log p(`target` | `source`, `styles`). `source` may be soft."""

    @abstractmethod
    def generate(self, source: Sentences, styles: Tensor) -> Sentences:
        """Transfer `source` to `styles`. The result's `embed` passes gradients to this model."""

    def generate_each(self, source: Sentences, styles: Sequence[Tensor]) -> list[Sentences]:
        """Transfer `source` to each of `styles`. Override this if one joint pass is cheaper."""
        return [self.generate(source, target_styles) for target_styles in styles]

    @abstractmethod
    def rewrite(self, sentences: Sequence[str], style: int) -> list[str]:
        """Return each of the normalized `sentences` in the target `style`, deterministically."""

    def draft(self, sentences: Sequence[str], style: int) -> list[str]:
        """Rewrite `sentences` in `style` cheaply, ignoring the settings in `rewriting_only`."""
        return self.rewrite(sentences, style)

    def skip_reranking(self) -> None:
        """Switch `rewrite` to its fastest decoding. `transfer --no-rerank` calls this."""

    def rewrites_on_threads(self) -> bool:
        """Return whether `rewrite` is thread-safe and runs faster on several threads."""
        return False


def save_weights(model: nn.Module, path: Path) -> None:
    """Write the parameters and buffers of `model` to the safetensors file `path`."""
    # On a GPU, a recurrent layer's weights are views of one buffer, which `save_model` rejects.
    recurrent_modules = [module for module in model.modules() if isinstance(module, nn.RNNBase)]
    for module in recurrent_modules:
        for parameter in module.parameters():
            parameter.data = parameter.data.clone()
    save_model(model, str(path))
    for module in recurrent_modules:
        module.flatten_parameters()


def rewrite_split(
    generator: Generator,
    corpus: Corpus,
    split: Split,
    device_config: DeviceConfig,
    *,
    draft: bool = False,
) -> list[list[str]]:
    """Rewrite a split of the corpus, with the same postprocessing as `transfer`.

    Args:
        generator: The model. It is left in evaluation mode.
        corpus: The corpus that holds the source sentences.
        split: The split to rewrite.
        device_config: The device, precision and thread count to run with.
        draft: Whether to call `generator.draft` instead of `generator.rewrite`.

    Returns:
        One list of rewrites for each transfer direction.
    """
    generator.eval()
    rewrite = generator.draft if draft else generator.rewrite
    lexicon = Lexicon(generator.vocabulary)

    def rewrite_direction(sentences: list[str], style: int) -> list[str]:
        def rewrite_batches(batches: list[list[str]]) -> list[list[str]]:
            return [rewrite(batch, style) for batch in batches]

        if generator.reads_raw_text:
            texts = rewrite_raw_texts([*map(get_raw_text, sentences)], lexicon, rewrite_batches)
            return [*map(normalize_retaining_raw, texts)]
        return rewrite_normalized(
            sentences, lexicon, rewrite_batches, by_length=not generator.has_tokenizer
        )

    with device_config.activate(), torch.no_grad():
        return [rewrite_direction(d.sentences, d.target) for d in corpus.get_directions(split)]


def get_generator_class(name: str) -> type[Generator]:
    """Return the generator class for `name`: a key of `BUNDLED_GENERATORS`, or `module:Class`.

    Raises:
        UserError: If `name` is unknown, or is not a concrete subclass of `Generator`.
    """
    if ":" not in (reference := BUNDLED_GENERATORS.get(name, name)):
        raise UserError(
            f"generator: '{name}' is unknown. {format_suggestion(name, BUNDLED_GENERATORS)} "
            "Name one of your own as module:Class."
        )
    generator_class = import_object("generator", reference)
    if not (isinstance(generator_class, type) and issubclass(generator_class, Generator)):
        raise UserError(f"generator: '{name}' is not a subclass of tst_search.Generator.")
    if missing_methods := sorted(generator_class.__abstractmethods__):
        raise UserError(f"generator: '{name}' does not define {', '.join(missing_methods)}.")
    return generator_class
