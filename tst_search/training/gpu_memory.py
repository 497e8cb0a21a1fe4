"""An estimate of the GPU memory that one trial needs, from the sizes of its models and batches."""

from tst_search.modeling.generator import get_generator_class
from tst_search.modeling.model_shape import ModelShape, read_pretrained_shape
from tst_search.training.config import Config
from tst_search.training.trainer import MAX_SAMPLE_ELEMENTS
from tst_search.training.trainer_config import NONE

CUDA_CONTEXT_BYTES = 750_000_000  # for each process, outside PyTorch's allocator
_EVALUATION_BYTES = 1_000_000_000  # the judge and GPT-2
# The weight, its gradient, two moments and two bf16 casts, and the snapshot that verifies a graph.
_BYTES_PER_PARAMETER = 32
_BYTES_PER_HIDDEN_UNIT = 80  # saved for the backward pass, for each token, layer and forward pass
_BYTES_PER_LOGIT = 20  # logits, probabilities and their gradients, for each token and forward pass
_BYTES_PER_SAMPLE_LOGIT = 8  # each step's fp32 probabilities, and their concatenation


def estimate_gpu_bytes(config: Config, vocabulary_size: int, max_length: int) -> int | None:
    """Estimate a trial's peak GPU memory, its CUDA context included.

    Args:
        config: The trial's configuration.
        vocabulary_size: The number of words in the generator's vocabulary.
        max_length: The number of tokens in the corpus's longest training sentence.

    Returns:
        The size in bytes, or None if the generator does not define `get_shape`.
    """
    trainer_config, generator_class = config.trainer, get_generator_class(config.trainer.generator)
    if (shape := generator_class.get_shape(config.model)) is None:
        return None
    token_count = trainer_config.batch_size * (
        min(max_length, trainer_config.max_words or max_length) + 3
    )
    output_size = min(vocabulary_size, shape.output_size or vocabulary_size)
    pass_count = 3 + trainer_config.class_on_reconstruction  # rec, bt and each generation
    passes, models = [(shape, pass_count)], [shape]
    if "bert" in trainer_config.classifier_names:
        models.append(read_pretrained_shape(trainer_config.bert_model))
    sample_count = 0
    if trainer_config.discriminator != NONE:
        models.append(
            ModelShape(trainer_config.discriminator_width, trainer_config.discriminator_layers)
        )
        sample_count = min(MAX_SAMPLE_ELEMENTS, 2 * trainer_config.n_d * token_count * output_size)
    passes += [(critic, 2) for critic in models[1:]]

    unit_count = sum(count * model.hidden_size * model.layer_count for model, count in passes)
    step_bytes = token_count * (
        _BYTES_PER_HIDDEN_UNIT * unit_count + _BYTES_PER_LOGIT * pass_count * output_size
    )
    step_bytes = max(step_bytes, _BYTES_PER_SAMPLE_LOGIT * sample_count)
    parameter_count = sum(
        14 * model.layer_count * model.hidden_size**2 + 2 * vocabulary_size * model.hidden_size
        for model in models
    )
    return (
        CUDA_CONTEXT_BYTES
        + _EVALUATION_BYTES
        + int(1e9 * config.model.get_extra_memory_gb())
        + _BYTES_PER_PARAMETER * parameter_count
        + (2 if generator_class.capturable else 1)
        * step_bytes  # the graphs' pool, and an eager step
    )
