"""`seq2seq` on tiny random models: raw text, decoding, LoRA, export and the policy gradient."""

import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tst_search.trainables.seq2seq.sampling import SampledSentences

from small_models import flatten_weights, make_small_config
from tiny_seq2seq import get_tiny_seq2seq
from tst_search import Rewriter, UserError, load_corpus, plan
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.modeling.model_files import delete_model
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.raw_rewrites import restore_protected_spans
from tst_search.modeling.serialization import read_model
from tst_search.serving.pyfunc import save_pyfunc
from tst_search.storage.backends import LocalStorage
from tst_search.training.context import TrainingContext
from tst_search.training.model_export import write_model
from tst_search.training.trainer import Trainer
from tst_search.training.trial_runner import TrialRunner

NOUNS = ["food", "soup", "staff", "waiter", "pizza", "service", "bread", "room"]
ENGLISH_ROWS = [
    (f"the {a} and the {b} were awful", f"The {a} was GREAT!") for a in NOUNS for b in NOUNS
]
RUSSIAN_ROWS = [
    (f"Еда {'номер ' * i}была ужасной", f"Еда {'номер ' * i}чудесной") for i in range(9)
]


def make_context(directory, rows):
    path = directory / "pairs.tsv"
    path.write_text("".join(f"{a}\t{b}\n" for a, b in [("source", "target"), *rows]))
    corpus = load_corpus(path, source_column="source", rewrite_columns="target", parallel=True)
    return TrainingContext(corpus, EvaluatorConfig("ngram"), DeviceConfig.detect(gpu=False))


@pytest.fixture(scope="module")
def paired_context(tmp_path_factory):
    return make_context(tmp_path_factory.mktemp("pairs"), ENGLISH_ROWS)


@pytest.fixture(
    scope="module",
    params=[("t5", {"train_embeddings": True}), ("bart", {"lora_rank": 16, "beam_size": 3})],
    ids=["t5", "bart-lora"],
)
def trained(request, paired_context, tmp_path_factory):
    architecture, values = request.param
    config = make_small_config(
        "seq2seq",
        pretrained=get_tiny_seq2seq(architecture),
        loss_order="sup",
        epochs=1,
        steps_per_epoch=60,
        learning_rate=2e-2,
        **{"min_count": 1, **values},
    )
    runner = TrialRunner(config, 0, paired_context)
    runner.train_epoch()
    runner.finish()
    directory = tmp_path_factory.mktemp("model") / "best"
    write_model(directory, runner, metadata={}, trial=None)
    return runner, directory


def test_transfer_gives_the_scored_rewrites_with_the_case_that_the_model_wrote(trained):
    runner, directory = trained
    sources = runner.context.corpus.get_directions()[0].sentences
    rewrites = list(Rewriter(directory).transfer(sources, to="target"))
    assert rewrites == (directory / "test.source").read_text().splitlines()
    assert all(line != line.lower() for line in rewrites)  # the sources are lowercase


def test_plain_transformers_opens_the_stored_model(trained):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    _, directory = trained
    model, report = AutoModelForSeq2SeqLM.from_pretrained(directory, output_loading_info=True)
    assert not any(report.values())
    tokenizer = AutoTokenizer.from_pretrained(directory)
    source = ENGLISH_ROWS[3][0]
    expected = Rewriter(directory).transfer(source, to="target")
    text = model.config.task_specific_params["target"]["prefix"] + source
    (ids,) = model.generate(**tokenizer(text, return_tensors="pt"))
    assert tokenizer.decode(ids, skip_special_tokens=True) == expected


def test_a_checkpoint_has_no_frozen_parameter(trained):
    runner, _ = trained
    stored_names = {
        key.removeprefix("generator/")
        for key in runner.trainer.get_state()
        if key.startswith("generator/")
    }
    parameters = dict(runner.generator.named_parameters())
    assert stored_names == {name for name in parameters if parameters[name].requires_grad}
    assert all("lora_" in name for name in stored_names) == bool(runner.config.model.lora_rank)


@pytest.mark.parametrize("trained", [("t5", {})], indirect=True)
def test_the_transformers_files_are_served_and_deleted_with_the_model(trained, tmp_path):
    runner, directory = trained
    save_pyfunc(directory, tmp_path / "served")
    assert read_model(tmp_path / "served" / "artifacts" / "best").reads_raw_text
    (directory / "notes.json").write_text("{}")
    delete_model(LocalStorage(directory.parent), "best", runner.context.corpus.styles)
    assert [path.name for path in directory.iterdir()] == ["notes.json"]


def test_a_config_file_beside_another_generator_is_the_users(tmp_path):
    from safetensors.torch import save_model

    (tmp_path / "best").mkdir()
    save_model(torch.nn.Linear(1, 1), tmp_path / "best" / "model.safetensors")
    (tmp_path / "best" / "config.json").write_text("{}")
    delete_model(LocalStorage(tmp_path), "best", ["a", "b"])
    assert [path.name for path in (tmp_path / "best").iterdir()] == ["config.json"]


@pytest.mark.parametrize("architecture", ["t5", "bart"])
@pytest.mark.parametrize("beam_size", [1, 3])
def test_cached_decoding_equals_an_uncached_search(paired_context, architecture, beam_size):
    config = make_small_config(
        "seq2seq", pretrained=get_tiny_seq2seq(architecture), loss_order="sup", learning_rate=1e-2
    )
    trainer = Trainer(
        replace(config, trainer=replace(config.trainer, decay="none")), 0, paired_context
    )
    trainer.train(12)
    generator = trainer.generator.eval()
    decoder, end_id = generator._create_decoder(generator.network), generator.tokenizer.end_id
    sources = generator.tokenizer.encode(["the food", "cold tea was slow and rude", "the room and"])

    @torch.no_grad()
    def search(source):
        allowed_ids = torch.tensor(sorted({*decoder.output_ids.tolist(), *source}))
        beam = [(0.0, [decoder.start_id])]
        while len(beam[0][1]) == 1 or beam[0][1][-1] != end_id:
            candidates = []
            for score, ids in beam:
                if len(ids) > 1 and ids[-1] == end_id:
                    candidates.append((score, ids))
                    continue
                inputs = {"input_ids": [source], "decoder_input_ids": [ids]}
                logits = generator.network(**{k: torch.tensor(v) for k, v in inputs.items()}).logits
                log_probs = logits[0, -1, allowed_ids].log_softmax(0).tolist()
                candidates += [
                    (score + log_prob, [*ids, i])
                    for i, log_prob in zip(allowed_ids.tolist(), log_probs, strict=True)
                    if i == end_id or len(ids) < 2 * len(source) + 10
                ]
            beam = sorted(candidates, reverse=True)[:beam_size]
        return beam[0][1][1:]

    assert decoder.decode(sources, beam_size=beam_size) == [*map(search, sources)]


@pytest.mark.parametrize("architecture", ["bart", "mt5"])
def test_every_loss_trains_on_cyrillic_text(architecture, tmp_path):
    config = make_small_config(
        "seq2seq",
        pretrained=get_tiny_seq2seq(architecture),
        supervised=True,
        discriminator="conditional",
        batch_size=4,
    )
    trainer = Trainer(config, 0, make_context(tmp_path, RUSSIAN_ROWS))
    trainer.microbatch_count, initial_weights = 2, flatten_weights(trainer)
    assert trainer.train(1).keys() == {"rec", "bt", "class", "sup", "discriminator"}
    assert not torch.equal(initial_weights, flatten_weights(trainer))
    tokenizer, text = trainer.generator.tokenizer, RUSSIAN_ROWS[1][0]
    assert tokenizer.decode(tokenizer.encode([text])[0], "") == text


def test_unknown_characters_are_copied_and_an_overlong_line_is_not_truncated(paired_context):
    t5, bart = (
        Trainer(
            make_small_config("seq2seq", pretrained=get_tiny_seq2seq(name), loss_order="sup"),
            0,
            paired_context,
        ).generator
        for name in ("t5", "bart")
    )
    text = "the café was 😡 {bad}"
    assert t5.tokenizer.decode(t5.tokenizer.encode([text])[0], text) == text
    assert bart.rewrite(["the food " * 60], 1) == ["the food " * 60]


def test_style_penalty_keeps_the_other_styles_tokens_out_of_a_rewrite(trained):
    generator, source = read_model(trained[1]), [ENGLISH_ROWS[0][0]]
    rewrite = generator.rewrite(source, 1)[0]
    generator._penalties = generator._penalties.flip(0)  # as if the target were the source style
    generator.settings = replace(generator.settings, style_penalty=100)
    assert "T" in rewrite and "T" not in generator.rewrite(source, 1)[0]


def test_the_policy_gradient_favors_the_samples_that_beat_their_styles_others():
    log_probs = torch.zeros(4, requires_grad=True)
    styles, nll = torch.tensor([0, 0, 1, 1]), -torch.tensor([0.9, 0.6, 0.4, 0.1]).log()
    loss = SampledSentences(styles[:, None], [""] * 4, styles, lambda: log_probs).attach_gradient(
        nll
    )
    loss.sum().backward()
    assert torch.equal(loss, nll)
    assert log_probs.grad.sign().tolist() == [-1, 1, -1, 1]


def test_pseudo_trains_on_the_editors_rewrites(context, monkeypatch):
    from tst_search.trainables.seq2seq import pseudo_pairs

    short_training = {"epochs": 3, "steps_per_epoch": 15, "decoding": "reranked", "width": 16}
    monkeypatch.setattr(
        pseudo_pairs, "_TEACHER_SETTINGS", pseudo_pairs._TEACHER_SETTINGS | short_training
    )
    config = make_small_config(
        "seq2seq", extra_losses="tst_search.trainables.seq2seq:pseudo", loss_order="pseudo"
    )
    trainer, rows = Trainer(config, 0, context), []
    compute_text_nll = trainer.generator.compute_text_nll

    def record_pairs(sources, styles, targets):
        rows.extend(zip(sources, styles.tolist(), targets, strict=True))
        return compute_text_nll(sources, styles, targets)

    trainer.generator.compute_text_nll = record_pairs
    assert trainer.train(2)["pseudo"] > 0
    train = context.corpus.train
    assert all(
        source in train[1 - style] or target in train[style] for source, style, target in rows
    )
    assert sum(source != target for source, _, target in rows) > len(rows) / 2


LEXICON = Lexicon(
    Vocabulary(["see", "the", "bad", "good", "page", "days", "$", ".", ",", ":", "/"])
)


@pytest.mark.parametrize(
    ("source", "rewrite", "expected"),
    [
        (
            "see a.org/Bad the bad page",
            "See a.org/good the good page",
            "See a.org/Bad the good page",
        ),
        ("the 12 bad days", "The 12 days.", "The 12 days."),
        ("the 12 bad days", "The 120 bad days.", "The 12 bad days."),
        ("bad page , $ 5 .", "Good page, $5.", "Good page, $5."),
        ("see the bad 😡 page", "See the page.", "See the 😡 page."),
    ],
)
def test_protected_spans_are_restored(source, rewrite, expected):
    assert restore_protected_spans(source, rewrite, LEXICON) == expected


CHUNKS = st.lists(
    st.sampled_from(["see", "Bad", "page.", "ORD-7", "x@y.org", "45", "😡"]), min_size=1
)


@given(CHUNKS, CHUNKS)
def test_no_rewrite_loses_a_protected_span(source_chunks, rewrite_chunks):
    restored = restore_protected_spans(" ".join(source_chunks), " ".join(rewrite_chunks), LEXICON)
    assert {"ORD-7", "x@y.org", "45", "😡"} & {*source_chunks} <= {*restored.split()}


def test_plan_refuses_a_checkpoint_of_the_wrong_kind(tiny_language_model):
    with pytest.raises(UserError, match=r"has the type gpt2, but .* needs a text encoder-decoder"):
        plan(
            "seq2seq-cpu", overrides={"pretrained": tiny_language_model, "language_model": "ngram"}
        )


def test_a_stored_model_cannot_select_an_attention_kernel(trained):
    _, directory = trained
    config = json.loads((directory / "config.json").read_text())
    config["attn_implementation"] = "someone/kernel"
    (directory / "config.json").write_text(json.dumps(config))
    assert read_model(directory).network.config._attn_implementation == "eager"
