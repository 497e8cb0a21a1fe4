"""The training loop: Algorithms 2 and 3 of the Style Transformer paper, on a loss schedule."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tst_search.corpus.batching import Batch, BucketBatchLoader, get_bucket_length
from tst_search.corpus.pair_batching import PairBatchLoader
from tst_search.corpus.sentences import Sentences
from tst_search.device import DeviceConfig
from tst_search.errors import DivergenceError, UserError
from tst_search.heartbeat import record_progress
from tst_search.modeling.auxiliary_training import get_lr_multiplier
from tst_search.modeling.generator import Generator, get_generator_class
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.critics import DISCRIMINATORS
from tst_search.training.critics.discriminators import Discriminator
from tst_search.training.cuda_graphs import CudaGraphBackend, GraphBackend
from tst_search.training.losses import SUPERVISED, LossContext, get_loss_functions, is_capturable
from tst_search.training.state import (
    ModelState,
    StateSnapshot,
    Tensors,
    add_prefix,
    get_optimizer_state,
    load_optimizer_state,
    select_prefix,
)
from tst_search.training.step_executor import StartStream, StepExecutor, TrainingStep

Losses = list[tuple[str, Tensor]]
# From a microbatch and its index: the loss to minimize, and the (N,) loss values to report.
LossFunction = Callable[[Batch, int], tuple[Tensor, Tensor]]
# Receives a step's losses, learning rate and gradient norm. Reading a tensor makes a GPU wait.
StepListener = Callable[[Losses, Tensor | float, Tensor], None]
# The limit on the word probabilities of discriminator samples that are generated together: 2 GB.
MAX_SAMPLE_ELEMENTS = 2**29


def build_generator(config: Config, seed: int, context: TrainingContext) -> Generator:
    """Return the untrained generator of `config`, initialized from `seed` and prepared."""
    dataset, device_config = context.get_training_subset(config.trainer), context.device_config
    with device_config.activate():
        device_config.seed(seed, "generator")
        generator_class = get_generator_class(config.trainer.generator)
        generator = generator_class(config.model, dataset.vocabulary, dataset.style_count).to(
            device_config.device
        )
        generator.prepare(dataset)
    return generator


class Trainer:
    """Trains the generator of `config`, and its discriminator, on the corpus of `context`.

    Each component draws from its own random stream of `seed`, so a loss or critic has no effect
    before its entry step.
    """

    def __init__(self, config: Config, seed: int, context: TrainingContext) -> None:
        self.settings = settings = config.trainer
        self.seed = seed
        self.device_config = device_config = DeviceConfig.detect(
            gpu=context.device_config.device.type == "cuda",
            precision=settings.precision,
            threads=context.device_config.threads,
        )
        self.steps_taken = 0
        # Of the latest update, before clipping. Written in place, so a graph's replay sets it too.
        self._gradient_norm = torch.zeros((), device=device_config.device)
        self._losses = get_loss_functions(settings.extra_losses)
        self.microbatch_count = 1  # per batch; doubled after each out-of-memory error
        self._dataset = dataset = context.get_training_subset(settings)
        create_loader = partial(
            BucketBatchLoader,
            dataset,
            batch_size=settings.batch_size,
            device=device_config.device,
            with_text=get_generator_class(settings.generator).has_tokenizer,
            direction=dataset.corpus.direction,
        )
        self._batches = create_loader(seed_key=(seed, "generator"))
        self._critics = [context.get_critic(name, settings) for name in settings.classifier_names]

        with device_config.activate():
            self.generator = build_generator(config, seed, context)
            self.model_state = ModelState(self.generator, self.generator.get_constant_names())
            self._pair_batches = self._create_pair_loader()
            # Static shapes and batched sampling save kernel launches, at the cost of padding.
            self._uses_buckets = self.generator.capturable and _is_on_gpu(self.generator)
            self._max_length = int(dataset.lengths.max())
            self.executor = StepExecutor(device_config, self._create_graph_backend())
            self._optimizer = self._create_optimizer(self.generator, settings.learning_rate)

            self.discriminator: Discriminator | None = None
            if settings.discriminator in DISCRIMINATORS:
                device_config.seed(seed, "discriminator")
                self.discriminator = DISCRIMINATORS[settings.discriminator](
                    dataset, settings.discriminator_width, settings.discriminator_layers
                ).to(device_config.device)
                self._critics.append(self.discriminator.requires_grad_(False))
                self._discriminator_batches = create_loader(seed_key=(seed, "discriminator"))
                self._discriminator_optimizer = self._create_optimizer(
                    self.discriminator, settings.discriminator_learning_rate
                )

    def train(self, step_count: int, on_step: StepListener | None = None) -> dict[str, float]:
        """Take `step_count` generator steps, and return the mean of each active loss by name.

        `on_step` is called after each step, outside any CUDA graph.

        Raises:
            DivergenceError: A mean loss or a generator parameter is not finite.
            torch.OutOfMemoryError: A microbatch of one sentence does not fit in GPU memory.
            MemoryError: The optimizer's state does not fit in GPU memory.
        """
        totals: dict[str, Tensor] = {}
        counts: dict[str, int] = defaultdict(int)
        self.generator.train()
        with self.device_config.activate():
            for _ in range(step_count):
                self.generator.begin_step(self.steps_taken)
                losses = self._run_discriminator_steps() + self._run_generator_step()
                for name, value in losses:
                    totals[name] = value + totals.get(name, 0)
                    counts[name] += 1
                self.steps_taken += 1
                record_progress()  # a CUDA graph's replay calls no optimizer hook
                if on_step:
                    on_step(losses, self._optimizer.param_groups[0]["lr"], self._gradient_norm)
        # Checked here and not at each step, which would make a GPU wait for the host.
        means = {name: totals[name] / counts[name] for name in totals}
        for name, value in [*means.items(), *self.generator.named_parameters()]:
            if not value.isfinite().all():
                raise DivergenceError(f"'{name}' is not finite by step {self.steps_taken}")
        return {name: float(value) for name, value in means.items()}

    @property
    def description(self) -> str:
        """The device, precision and execution mode: the `hardware` field of a trial's record."""
        parts = [str(self.device_config)]
        if self.microbatch_count > 1:
            parts.append(f"microbatches: {self.microbatch_count}")
        if self.executor.fallback_reason:
            parts.append(f"no CUDA graphs: {self.executor.fallback_reason}")
        elif self.executor.replay_count:
            parts.append("CUDA graphs")
        return ", ".join(parts)

    def get_state(self) -> Tensors:
        """Return the live tensors to checkpoint. The step index determines batches and seeds."""
        tensors = {"counters": torch.tensor([self.steps_taken, self.microbatch_count])}
        for name, model_state, optimizer in self._list_trained_components():
            tensors |= add_prefix(name, model_state.get_changed_tensors())
            tensors |= add_prefix(f"{name}_optimiser", get_optimizer_state(optimizer))
        return tensors

    def load_state(self, tensors: Tensors) -> None:
        """Restore `tensors`, from `get_state`, and discard the captured CUDA graphs."""
        # Loading replaces the optimizer's tensors, whose addresses the graphs hold.
        self.executor = StepExecutor(self.device_config, self._create_graph_backend())
        self.steps_taken, self.microbatch_count = tensors["counters"].tolist()
        for name, model_state, optimizer in self._list_trained_components():
            model_state.load(select_prefix(name, tensors))
            load_optimizer_state(optimizer, select_prefix(f"{name}_optimiser", tensors))

    def _list_trained_components(self) -> list[tuple[str, ModelState, torch.optim.Optimizer]]:
        """Omit the discriminator before its entry, so that prefixes do not depend on it."""
        components = [("generator", self.model_state, self._optimizer)]
        if self.discriminator and self.steps_taken > self.settings.entry_steps["class"]:
            components.append(
                ("discriminator", ModelState(self.discriminator), self._discriminator_optimizer)
            )
        return components

    def _create_pair_loader(self) -> PairBatchLoader | None:
        if SUPERVISED not in self.settings.entry_epochs:
            return None
        if not self._dataset.corpus.pairs:
            raise UserError(
                "The loss sup needs training pairs, and the training set has none within "
                "max_words and train_sentences."
            )
        return PairBatchLoader(
            self._dataset,
            batch_size=self.settings.batch_size,
            seed_key=(self.seed, SUPERVISED),
            device=self.device_config.device,
            max_count=self.settings.train_pairs,
            count_tokens=self.generator.count_tokens,
        )

    def _create_graph_backend(self) -> GraphBackend | None:
        is_enabled = self._uses_buckets and os.environ.get("TST_SEARCH_CUDA_GRAPHS") != "0"
        return CudaGraphBackend() if is_enabled else None

    def _run_generator_step(self) -> Losses:
        """Run Algorithm 2 on the active losses."""
        settings, index = self.settings, self.steps_taken
        active_losses = {
            name: loss
            for name, loss in self._losses.items()
            if settings.entry_steps.get(name, index + 1) <= index
        }
        reconstructs = settings.class_on_reconstruction and "class" in active_losses
        pairs = None
        if self._pair_batches and SUPERVISED in active_losses:
            pairs = self._pair_batches[index]

        def update(batches: Sequence[Batch], start_stream: StartStream) -> Tensor:
            def compute_losses(microbatch: Batch, microbatch_index: int) -> tuple[Tensor, Tensor]:
                seed = partial(start_stream, microbatch_index)
                step = LossContext(self.generator, microbatch, seed, self._critics, reconstructs)
                step.pairs = pairs and pairs.split(self.microbatch_count)[microbatch_index]
                values = {}
                for name, loss in active_losses.items():
                    seed(name)
                    values[name] = loss(step)
                weighted = [getattr(settings, f"{name}_weight") * values[name] for name in values]
                return torch.stack(weighted).sum(), torch.stack([*values.values()])

            return self._update(self._optimizer, compute_losses, batches[0])

        total_steps = (
            settings.epochs * settings.steps_per_epoch if settings.decay == "linear" else None
        )
        lr_multiplier = get_lr_multiplier(index, total_steps, settings.warmup_steps)
        _set_learning_rate(self._optimizer, settings.learning_rate * lr_multiplier)
        step = TrainingStep(
            function=update,
            key=tuple(active_losses),
            stream_prefix=(self.seed, index),
            take_snapshot=partial(StateSnapshot, self.generator, self._optimizer),
            capturable=all(is_capturable(*item) for item in active_losses.items()),
        )
        batches = self._pad_to_bucket([self._batches[index]])
        while (values := self._try_step(step, batches)) is None:
            pass
        return list(zip(active_losses, values, strict=True))

    def _run_discriminator_steps(self) -> Losses:
        """Run Algorithm 3: from the entry of `class`, `n_d` steps per `n_f` generator steps."""
        settings, discriminator = self.settings, self.discriminator
        if discriminator is None:
            return []
        round_index, offset = divmod(self.steps_taken - settings.entry_steps["class"], settings.n_f)
        if round_index < 0 or offset:
            return []
        losses: Losses = []
        discriminator.requires_grad_(True)
        while len(losses) < settings.n_d:
            first_index = round_index * settings.n_d + len(losses)
            batches = self._get_discriminator_batches(first_index, settings.n_d - len(losses))
            step = TrainingStep(
                function=partial(self._update_discriminator, discriminator),
                key="discriminator",
                stream_prefix=(self.seed, "discriminator", first_index),
                take_snapshot=partial(StateSnapshot, discriminator, self._discriminator_optimizer),
                capturable=True,
            )
            if (values := self._try_step(step, batches)) is not None:
                losses += [("discriminator", value) for value in values]
        discriminator.requires_grad_(False)
        return losses

    def _get_discriminator_batches(self, first_index: int, max_count: int) -> list[Batch]:
        """Return the next batches whose samples are generated together, `max_count` at most."""
        count = 1
        if self._uses_buckets and self.microbatch_count == 1:
            token_count = 2 * self.settings.batch_size * self._max_length
            count = max(1, MAX_SAMPLE_ELEMENTS // (token_count * len(self._dataset.vocabulary)))
        indices = range(first_index, first_index + min(count, max_count))
        return self._pad_to_bucket([self._discriminator_batches[index] for index in indices])

    def _update_discriminator(
        self, discriminator: Discriminator, batches: Sequence[Batch], start_stream: StartStream
    ) -> Tensor:
        """Take one step on each of `batches`. The generator is frozen during all of them."""
        samples = self.settings.discriminator_samples

        def generate(batch: Batch, microbatch_index: int) -> list[Sentences]:
            seed = partial(start_stream, microbatch_index)
            with torch.no_grad():
                step = LossContext(self.generator, batch, seed, reconstructs=samples != "real")
                return [sentences for sentences, _ in step.generated]

        def compute_loss(
            generated: Sequence[Sentences], microbatch: Batch, microbatch_index: int
        ) -> tuple[Tensor, Tensor]:
            generated = generated or generate(microbatch, microbatch_index)
            loss = discriminator.compute_loss(microbatch, generated, samples)
            return loss, loss[None]

        generated_by_batch: Sequence[Sequence[Sentences]] = [()]
        if len(batches) > 1:
            with self.device_config.autocast():
                concatenated = generate(Batch.concatenate(batches), 0)
            generated_by_batch = [*zip(*(s.chunk(len(batches)) for s in concatenated), strict=True)]
        return torch.cat(
            [
                self._update(self._discriminator_optimizer, partial(compute_loss, generated), batch)
                for batch, generated in zip(batches, generated_by_batch, strict=True)
            ]
        )

    def _pad_to_bucket(self, batches: list[Batch]) -> list[Batch]:
        if not self._uses_buckets:
            return batches
        length = get_bucket_length(max(batch.sentences.ids.shape[1] for batch in batches))
        return [batch.pad(min(length, self._max_length)) for batch in batches]

    def _try_step(self, step: TrainingStep, batches: Sequence[Batch]) -> Tensor | None:
        """Return the step's loss values, or None after reducing the memory that it will need."""
        try:
            return self.executor.run(step, batches)
        except torch.OutOfMemoryError:
            if self.executor.has_graphs:
                self.executor.disable_graphs("their memory pool left too little GPU memory")
            elif self.microbatch_count < self.settings.batch_size:
                self.microbatch_count = min(2 * self.microbatch_count, self.settings.batch_size)
            else:
                raise
        return None

    def _create_optimizer(self, model: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        is_on_gpu = _is_on_gpu(model)
        optimizer = torch.optim.AdamW(
            model.parameters(),
            torch.tensor(learning_rate, device=self.device_config.device)
            if is_on_gpu
            else learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=True,
            capturable=is_on_gpu,
        )
        # Eager steps are intended, so torch's advice to set `capturable=False` does not apply.
        optimizer._warned_capturable_if_run_uncaptured = True
        return optimizer

    def _update(
        self, optimizer: torch.optim.Optimizer, compute_losses: LossFunction, batch: Batch
    ) -> Tensor:
        """Accumulate the gradient over the microbatches, step, and return the mean loss values."""
        optimizer.zero_grad()
        weighted_values = []
        for microbatch_index, microbatch in enumerate(batch.split(self.microbatch_count)):
            fraction = len(microbatch.styles) / len(batch.styles)
            with self.device_config.autocast():
                total, values = compute_losses(microbatch, microbatch_index)
            (fraction * total).backward()
            weighted_values.append(fraction * values.detach())
        parameters = optimizer.param_groups[0]["params"]
        self._gradient_norm.copy_(nn.utils.clip_grad_norm_(parameters, self.settings.clip_norm))
        try:
            optimizer.step()
        except torch.OutOfMemoryError as error:  # smaller microbatches would not help
            raise MemoryError("the optimizer's state does not fit in GPU memory") from error
        return torch.stack(weighted_values).sum(0)


def _is_on_gpu(model: nn.Module) -> bool:
    return next(model.parameters()).is_cuda


def _set_learning_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    """On a GPU the learning rate is a tensor, which is updated in place for the CUDA graphs."""
    group = optimizer.param_groups[0]
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(learning_rate)
    else:
        group["lr"] = learning_rate
