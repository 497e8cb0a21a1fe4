"""Each name that the release's docs and examples show. Users' programs depend on all of them."""

import inspect
import json
from dataclasses import dataclass
from pkgutil import resolve_name

import pytest
import torch
from typer.testing import CliRunner

import tst_search
from release_fixtures import CORPUS, SEARCH_SPACE, copy_fixture, read_json
from tst_search.cli.main import app

NAMES = read_json("names.json")
METRICS = "sta self_bleu bleu_h bleu_h4 ppl g2 g2_h4 gm4 gm4_h4 length_ratio copy_rate"
READING_KEYWORDS = {
    "text_column": "sentence",
    "style_column": "mood",
    "styles": ["negative", "positive"],
    "encoding": "utf-8",
    "split_seed": 1,
    "test_size": 5,
    "dev_size": 5,
}
# The positional parameters, then the keyword parameters.
SIGNATURES = {
    "run": ("space", "out data trials time seed overrides address progress"),
    "train": ("space", "out data seed overrides"),
    "score": ("prefix", "data split language_model judge second_opinion meaning_model"),
    "plan": ("space", "data overrides"),
    "report": ("", "out"),
    "transfer": ("folder text", "to rerank"),
    "Rewriter": ("folder", "rerank"),
    "Rewriter.transfer": ("self text", "to"),
    "ui": ("folder", "port browser"),
    "tunable": ("space", "data out overrides address"),
    "Generator": ("settings vocabulary style_count", ""),
}
ATTRIBUTES = {
    "tst_search": "load_corpus describe_corpus Results Scores Settings UserError",
    "tst_search:Generator": "corrupt nll generate rewrite generate_each draft prepare begin_step "
    "blueprint rebuilt skip_reranking rewrites_on_threads settings_class loop_defaults memory_gb "
    "device",
    "tst_search:Settings": "rewriting_only",
    "tst_search.corpus.sentences": "Sentences SoftSentences",
    "tst_search.corpus.sentences:Sentences": "of mask embed with_end",
    "tst_search.corpus.vocabulary": "PAD UNK BOS EOS",
    "tst_search.serving.pyfunc": "save_pyfunc Served",
    "tst_search.trainables.editor": "distil",
    "tst_search.trainables.style_transformer": "StyleTransformer StyleTransformerSettings",
}
SPACE_VALUES = {
    "loss_order": ["rec-class-bt", "rec-class", "rec-bt+class", "together"],
    "classifiers": ["cnn", "bert", "cnn+bert"],
    "discriminator": ["none", "conditional", "multiclass"],
    "discriminator_samples": ["real", "generated", "both"],
    "epoch_metric": ["objective", "g2"],
    "decay": ["linear", "none"],
    "precision": ["auto", "fp32", "bf16"],
    "decoding": ["greedy", "reranked", "rescored", "polished"],
    "learning_rate": [{"low": 1e-3, "high": 1e-2, "log": True}],
    "objective": METRICS.split(),
    "direction": ["auto", "maximise", "minimise"],
    "constraints": ["sta >= 90", ["sta > 1", "ppl <= 99", "copy_rate < 50"]],
    "select_on": ["search", "dev"],
    "sampler": ["model", "grid", "random"],
    "pruner": ["schedule", "none"],
    "baseline": ["together", "none"],
    "judge": ["cnn", "fasttext"],
    "language_model": ["kenlm"],
    "meaning_model": ["none"],
    "time": ["90s", "20m", "1h30m"],
}


def assert_attributes(value, names):
    assert [name for name in names.split() if not hasattr(value, name)] == []


def assert_keys(mapping, names):
    assert [name for name in names.split() if name not in mapping] == []


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", SIGNATURES)
def test_function_keeps_its_parameters(name):
    positional, keywords = (names.split() for names in SIGNATURES[name])
    parameters = inspect.signature(resolve_name(f"tst_search:{name}")).parameters
    assert [*parameters][: len(positional)] == positional
    assert parameters.keys() >= set(keywords)


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_import_path_keeps_its_attributes(path):
    assert_attributes(resolve_name(path), ATTRIBUTES[path])


@pytest.mark.parametrize("command", NAMES["flags"])
def test_command_keeps_its_flags(command):
    assert set(run_command(command, "--help").split()) >= set(NAMES["flags"][command])


@pytest.mark.parametrize("generator", NAMES["setting_keys"])
def test_space_keeps_its_keys(generator):
    def is_unknown(key):
        """No key accepts this value, so the error says whether the key or the value is wrong."""
        with pytest.raises(tst_search.UserError) as error:
            tst_search.plan({"generator": generator, key: {"not": "a value"}})
        return f"'{key}' is not a" in str(error.value)

    assert is_unknown("no_such_key")
    keys = [*NAMES["setting_keys"][generator], *NAMES["option_keys"], "ablate"]
    assert [*filter(is_unknown, keys)] == []


def test_space_keeps_its_values():
    spaces = [{key: value} for key, values in SPACE_VALUES.items() for value in values]
    spaces += [{"generator": "bert", "relaxation": name} for name in ("soft", "gumbel", "sampled")]
    spaces += [{"classifiers": "none", "discriminator": "conditional"}]
    assert {tst_search.plan(space).configurations for space in spaces} == {1}
    ablation = {"period": [1, 2], "width": [32, 64], "ablate": ["period", "width"]}
    assert tst_search.plan(ablation).configurations == 3


def test_corpus_functions_keep_their_keywords(tmp_path):
    negative, positive = tst_search.load_corpus(CORPUS).train
    rows = [f"{line}\tnegative" for line in negative] + [f"{line}\tpositive" for line in positive]
    (labelled := tmp_path / "labelled.tsv").write_text("\n".join(["sentence\tmood", *rows]))
    assert [*tst_search.load_corpus(labelled, **READING_KEYWORDS).styles] == [
        "negative",
        "positive",
    ]
    rows = [f"{line}\tsorry , but {line}" for line in negative]
    (paired := tmp_path / "paired.tsv").write_text("\n".join(["blunt\tpolite", *rows]))
    summary = tst_search.describe_corpus(paired, source_column="blunt", rewrite_columns=["polite"])
    assert "polite" in str(summary)


def test_commands_keep_their_json_keys():
    pytest.importorskip("kenlm")
    assert json.loads(run_command("data", CORPUS, "--json")).keys() >= set(NAMES["data_json"])
    assert json.loads(run_command("plan", SEARCH_SPACE, "--json")).keys() >= set(NAMES["plan_json"])
    arguments = [CORPUS / "reference0", "--data", CORPUS, "--language-model", "kenlm", "--json"]
    scores = json.loads(run_command("score", *arguments))
    assert_keys(scores, f"system split eligible reason signature {METRICS}")


def test_search_keeps_its_attributes_json_keys_and_mlflow_names(tmp_path):
    pytest.importorskip("kenlm")
    from mlflow import MlflowClient

    output_directory = copy_fixture("searches/finished", tmp_path / "search")
    results = tst_search.run(SEARCH_SPACE, out=output_directory, progress=False)
    assert isinstance(results, tst_search.Results) and results.objective == "gm4_h4"
    assert results.winner.mean > 0
    for trial in (results.best, results.leaders[0], results.trials[0]):
        assert_attributes(trial, "name config metrics")
    assert isinstance(results.holdout, tst_search.Scores)
    assert_attributes(results.holdout, f"{METRICS} eligible reason sta_second meaning joint")
    assert_keys(results.holdout.metrics(), METRICS)
    assert_keys(results.holdout_by_direction[0], f"source target {METRICS}")
    assert_keys(results.to_dataframe(), f"loss_order state {METRICS}")
    assert tst_search.Rewriter(output_directory).styles == ("negative", "positive")

    summary = read_json(output_directory / "results.json")
    assert summary == results.to_json()
    assert_keys(summary, "format objective direction constraints select_on signature")
    assert_keys(summary["best"], "trial config search holdout holdout_by_direction")
    assert_keys(summary["best"]["holdout"], "sta_second meaning joint least_meaning most_ppl")
    assert_keys(summary["leaders"][0], "name trials mean interval ties_with_best")
    assert_keys(summary["sequencing"], "verdict sequence together difference interval")
    assert_keys(
        summary["trials"][0],
        "trial name state reason role seed config origin metrics best_epoch epochs_trained "
        "epochs_reused seconds hardware node",
    )

    client = MlflowClient(f"sqlite:///{output_directory}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("tst-search").experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    [child] = [run for run in runs if run.info.run_name == f"0 {results.trials[0].name}"]
    shared_tags = "search space corpus corpus_digest signature"
    assert_keys(child.data.params, "loss_order seed rec_entry bt_entry class_entry period")
    assert_keys(child.data.metrics, f"{METRICS} loss/rec loss/bt loss/class epoch/sta epoch/gm4_h4")
    assert_keys(child.data.tags, f"{shared_tags} state role hardware node configuration")
    assert_keys(child.data.tags, "version/torch")
    assert_keys(parent.data.params, "space/loss_order")
    assert_keys(parent.data.metrics, "search/gm4_h4 holdout/gm4_h4 holdout/sta_second")
    assert_keys(parent.data.tags, f"{shared_tags} best_trial best_name best_order sequencing")
    for run, names in ((child, "samples.txt"), (parent, "results.json report.html model")):
        assert_keys([file.path for file in client.list_artifacts(run.info.run_id)], names)


@dataclass(frozen=True, kw_only=True)
class CustomSettings(tst_search.Settings):
    hidden: int = 4


class CustomGenerator(tst_search.Generator):
    """Uses each name that the docs give to a generator."""

    settings_class = CustomSettings

    def __init__(self, settings, vocabulary, style_count):
        super().__init__(settings, vocabulary, style_count)
        self.words = torch.nn.Parameter(torch.ones(len(self.vocabulary), self.settings.hidden))

    def corrupt(self, batch):
        return batch.sentences

    def nll(self, source, styles, target):
        return (source.embed(self.words).sum(-1) * target.mask).sum(1)

    def generate(self, source, styles):
        soft_sentences = resolve_name("tst_search.corpus.sentences:SoftSentences")
        weights = torch.nn.functional.one_hot(source.ids, len(self.vocabulary)).float()
        return soft_sentences(source.ids, weights)

    def rewrite(self, sentences, style):
        rows = [self.vocabulary.encode(sentence) for sentence in sentences]
        batch = resolve_name("tst_search.corpus.sentences:Sentences").of(rows, self.device)
        return [self.vocabulary.decode(row) for row in batch.ids.tolist()]


def custom_loss(step):
    assert_attributes(step, "generator batch critics transfer")
    assert_attributes(step.batch.sentences, "ids mask embed")
    return step.transfer.embed(step.generator.words).square().mean()


def custom_metric(outputs):
    assert_attributes(outputs, "sources rewrites references styles scores")
    return outputs.scores.self_bleu


@pytest.mark.parametrize("generator", ["editor", f"{__name__}:CustomGenerator"])
def test_custom_code_keeps_its_interfaces(generator, tmp_path):
    pytest.importorskip("kenlm")
    objective = f"{__name__}:custom_metric"
    space = {
        "generator": generator,
        "extra_losses": f"{__name__}:custom_loss",
        "loss_order": "rec+custom_loss",
        "custom_loss_weight": 0.5,
        "custom_loss_entry": 0,
        "objective": objective,
        "language_model": "kenlm",
        "meaning_model": "none",
    }
    overrides = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 4}
    trained = tst_search.train(space, data=CORPUS, out=tmp_path, seed=3, overrides=overrides)
    assert (trained.seed, trained.config["custom_loss_weight"]) == (3, 0.5)
    for scores in (trained.search, trained.holdout):
        assert scores.metrics()[objective] == scores.self_bleu
    model_files = "model.safetensors model.json config.yaml test.negative test.positive"
    assert_keys([path.name for path in (tmp_path / "best").iterdir()], model_files)
