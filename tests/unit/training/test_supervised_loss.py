"""The loss `sup`: its configuration, its batches, and the spaces that use it."""

from dataclasses import replace

import pytest
import torch

from tiny_seq2seq import get_tiny_seq2seq
from tst_search import UserError, plan, train
from tst_search.api.inputs import Inputs
from tst_search.corpus.batching import BucketBatchLoader, TokenizedDataset
from tst_search.corpus.pair_batching import PairBatchLoader
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.results.pairing import drop_schedule, is_sequence
from tst_search.results.records import get_loss_entries
from tst_search.training.config import Config


@pytest.fixture(scope="module")
def paired_corpus(small_corpus):
    pairs = [*zip(small_corpus.train[0][:100], small_corpus.train[1], strict=False)]
    return replace(small_corpus, pairs={(0, 1): pairs})


def test_together_includes_sup_only_if_supervised():
    unsupervised = Config.from_dict({"loss_order": "together", "train_pairs": 5})
    assert unsupervised.trainer.entry_epochs.keys() == {"rec", "bt", "class"}
    assert not {"supervised", "sup_weight", "sup_entry", "train_pairs"} & {*unsupervised.to_dict()}
    assert (
        Config.from_dict({"loss_order": "rec+bt+class", "supervised": True}).key == unsupervised.key
    )
    supervised = Config.from_dict({"loss_order": "together", "supervised": True})
    assert supervised.key == Config.from_dict({"loss_order": "sup+class+bt+rec"}).key
    assert get_loss_entries(supervised.to_dict()) == {0: ["rec", "bt", "class", "sup"]}


def test_a_sequence_with_sup_is_matched_with_a_together_that_has_it():
    sequence = Config.from_dict({"loss_order": "sup-rec+bt+class"}).to_dict()
    together = Config.from_dict(drop_schedule(sequence) | {"loss_order": "together"})
    assert is_sequence(sequence) and "sup" in together.trainer.entry_epochs
    assert drop_schedule(together.to_dict()) == drop_schedule(sequence)


def test_train_pairs_selects_nested_samples_that_do_not_depend_on_the_seed(paired_corpus):
    dataset = TokenizedDataset(paired_corpus, Vocabulary.from_corpus(paired_corpus, min_count=1))

    def collect_pairs(max_count, seed):
        loader = PairBatchLoader(
            dataset,
            batch_size=8,
            seed_key=(seed,),
            device=torch.device("cpu"),
            max_count=max_count,
            count_tokens=lambda lines: [*map(len, lines)],
        )
        batches = [loader[index] for index in range(13)]
        return {p for b in batches for p in zip(b.sources.texts, b.rewrites.texts, strict=True)}

    assert len(collect_pairs(5, 0)) == 5
    assert collect_pairs(5, 0) == collect_pairs(5, 1) < collect_pairs(20, 2)
    assert collect_pairs(None, 0) == {*paired_corpus.pairs[0, 1]}


def test_a_direction_restricts_the_batches_to_its_two_styles(small_corpus):
    train_lines = [lines[:20] for lines in (*small_corpus.train, small_corpus.train[0])]
    corpus = replace(small_corpus, styles=("a", "b", "c"), train=train_lines)
    dataset = TokenizedDataset(corpus, Vocabulary.from_corpus(corpus, min_count=1))
    batch = BucketBatchLoader(
        dataset, batch_size=40, seed_key=(0,), device=torch.device("cpu"), direction=(2, 0)
    )[0]
    assert {*zip(batch.styles.tolist(), batch.target_styles.tolist(), strict=True)} == {
        (0, 2),
        (2, 0),
    }


def test_sup_without_pairs_is_refused_before_training():
    with pytest.raises(UserError, match=r"sup needs training pairs.*--parallel"):
        plan({"loss_order": "sup"}, data="demo")


@pytest.mark.parametrize("name", ["seq2seq-cpu", "seq2seq-gpu"])
def test_a_seq2seq_space_uses_sup_only_where_there_are_pairs(name, paired_corpus, small_corpus):
    inputs = Inputs.load(name, None, {"pretrained": get_tiny_seq2seq()})
    paired, unpaired = (
        inputs.select_space(corpus).space.get_config({}) for corpus in (paired_corpus, small_corpus)
    )
    assert paired.trainer.supervised and not unpaired.trainer.supervised
    assert unpaired.model.pretrained == get_tiny_seq2seq()


def test_train_does_not_replace_a_model_of_other_pairs_or_another_direction(
    paired_corpus, tmp_path
):
    space = {"loss_order": "sup", "epochs": 1, "steps_per_epoch": 1, "decoding": "greedy"}
    space |= {"language_model": "ngram", "meaning_model": None}
    train(space, data=paired_corpus, out=tmp_path)
    fewer_pairs = {(0, 1): paired_corpus.pairs[0, 1][:9]}
    for changes in ({"pairs": fewer_pairs}, {"direction": (0, 1)}):
        with pytest.raises(UserError, match="holds another model"):
            train(space, data=replace(paired_corpus, **changes), out=tmp_path)
