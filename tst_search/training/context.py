"""The data and models that all trials of one process share."""

from functools import cached_property

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.corpus import Corpus
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.objective import Objective
from tst_search.training.critics import CLASSIFIERS
from tst_search.training.critics.base import Critic
from tst_search.training.trainer_config import TrainerConfig


class TrainingContext:
    """A corpus with its evaluator, tokenized datasets and frozen classifiers, all built lazily."""

    def __init__(
        self,
        corpus: Corpus,
        evaluator_config: EvaluatorConfig,
        device_config: DeviceConfig,
        objective: Objective | None = None,
    ) -> None:
        self.corpus, self.device_config = corpus, device_config
        self.objective = objective or Objective.from_corpus(corpus)
        self._evaluator_config = evaluator_config
        self._subsets: dict[tuple[int | None, ...], TokenizedDataset] = {}
        self._datasets: dict[int, TokenizedDataset] = {}
        self._classifiers: dict[tuple[str, int, str], Critic] = {}

    @cached_property
    def evaluator(self) -> Evaluator:
        """The evaluator of the corpus, with the objective's extra metrics."""
        return Evaluator(
            self.corpus, self._evaluator_config, self.device_config, self.objective.extra_metrics
        )

    def get_dataset(self, settings: TrainerConfig) -> TokenizedDataset:
        """Return the whole training set, tokenized with the vocabulary of `settings.min_count`."""
        if settings.min_count not in self._datasets:
            vocabulary = Vocabulary.from_corpus(self.corpus, min_count=settings.min_count)
            self._datasets[settings.min_count] = TokenizedDataset(self.corpus, vocabulary)
        return self._datasets[settings.min_count]

    def get_training_subset(self, settings: TrainerConfig) -> TokenizedDataset:
        """Return the generator's training set, within `max_words` and `train_sentences`.

        The classifiers train on the whole set, whatever those `settings` are.
        """
        dataset, limits = self.get_dataset(settings), (settings.max_words, settings.train_sentences)
        if not any(limits):
            return dataset
        if (key := (settings.min_count, *limits)) not in self._subsets:
            corpus = self.corpus.sample(max_words=limits[0], size=limits[1])
            self._subsets = {key: TokenizedDataset(corpus, dataset.vocabulary)}
        return self._subsets[key]

    def get_critic(self, name: str, settings: TrainerConfig) -> Critic:
        """Return the frozen classifier `name` for `settings`, training it if it is not cached."""
        key = name, settings.min_count, settings.bert_model
        if key not in self._classifiers:
            self._classifiers[key] = CLASSIFIERS[name](
                self.get_dataset(settings), settings.bert_model, self.device_config
            )
        return self._classifiers[key]
