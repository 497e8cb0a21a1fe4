import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from tst_search.corpus import load_corpus
from tst_search.corpus.readers.lines import write_lines
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.modeling import pretrained
from tst_search.training.context import TrainingContext

pytest.register_assert_rewrite("search_assertions", "study_assertions")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOWEST_MODULES = [
    "test_ray_up",
    "test_examples",
    "test_recovery",
    "test_supervision",
    "test_servers",
    "test_cluster",
    "test_search",
]


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would sort the files by their test counts


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that xdist's workers finish at about the same time."""
    ranks = {name: rank for rank, name in enumerate(SLOWEST_MODULES)}
    items.sort(
        key=lambda item: (
            item.path.parent.name != "integration",
            ranks.get(item.path.stem, len(ranks)),
        )
    )


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """The temporary directory of this test run, which all xdist workers share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


@pytest.fixture(scope="session", autouse=True)
def cache(shared_directory):
    """One initially empty cache for all tests. The user's MLflow server and Ray are not used."""
    cache_directory = shared_directory / "cache"
    cache_directory.mkdir(exist_ok=True)
    os.environ["TST_SEARCH_CACHE"] = str(cache_directory)
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    return cache_directory


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    """A private cache, for a test that checks what is written there."""
    cache_directory = tmp_path_factory.mktemp("empty_cache")
    monkeypatch.setenv("TST_SEARCH_CACHE", str(cache_directory))
    return cache_directory


@pytest.fixture(scope="session")
def ray_address(cache):
    """The address of a two-CPU Ray node on loopback, started once in each pytest process."""
    python_path = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    with subprocess.Popen(
        [sys.executable, "-m", "ray_node"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": python_path, "TST_SEARCH_CACHE": str(cache)},
    ) as process:
        address = process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:"), "the shared Ray node did not start"
        yield address


@pytest.fixture
def shared_ray(ray_address):
    """Make every search of the test join `ray_address`, in this process or in a subprocess.

    The workers have the shared cache, and do not see changes to the environment or working
    directory that the test makes.
    """
    from tst_search.distributed.ray_runtime import restrict_to_loopback

    with restrict_to_loopback():
        os.environ["RAY_ADDRESS"] = ray_address
        yield


@pytest.fixture(scope="session")
def public_data():
    """The directory of public corpora and published outputs, which the project does not ship."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    directory = Path(os.environ.get("TST_SEARCH_TEST_DATA", default))
    if not (directory / "yelp").is_dir():
        pytest.skip("the public corpora are absent: set TST_SEARCH_TEST_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def yelp(public_data):
    return load_corpus(public_data / "yelp")


@pytest.fixture(scope="session")
def demo():
    return load_corpus("demo")


@pytest.fixture(scope="session")
def small_corpus(demo):
    """A subset of the synthetic demo corpus."""
    return replace(
        demo,
        train=[lines[:1500] for lines in demo.train],
        dev=[lines[:10] for lines in demo.dev],
        test=[lines[:40] for lines in demo.test],
        references={pair: rows[:40] for pair, rows in demo.references.items()},
    )


@pytest.fixture(scope="session")
def small_corpus_directory(small_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    for style_index, style in enumerate(small_corpus.styles):
        for split in ("train", "dev", "test"):
            write_lines(directory / f"{split}.{style}", getattr(small_corpus, split)[style_index])
        columns = zip(*small_corpus.references[style_index, 1 - style_index], strict=True)
        for column_index, column in enumerate(columns):
            write_lines(directory / f"reference{column_index}.{style}", column)
    return directory


def save_model_once(directory, build_model):
    """Save `build_model()` with GPT-2's tokenizer, unless another xdist worker already has."""
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            tokenizer = pretrained.load("AutoTokenizer", "distilbert/distilgpt2")
            torch.manual_seed(0)
            build_model().save_pretrained(directory)
            tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def tiny_language_model(shared_directory):
    """A small GPT-2 with random weights, for tests that do not depend on the perplexity."""

    def build_model():
        from transformers import GPT2Config, GPT2LMHeadModel

        return GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=64))

    return save_model_once(shared_directory / "tiny_lm", build_model)


@pytest.fixture(scope="session")
def tiny_llama(shared_directory):
    """A reranking model whose random weights are too small to change a ranking by much."""

    def build_model():
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 50257}
        return LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, num_attention_heads=2, **sizes))

    return save_model_once(shared_directory / "tiny_llama", build_model)


@pytest.fixture(scope="session")
def context(small_corpus, tiny_language_model):
    return TrainingContext(
        small_corpus, EvaluatorConfig(tiny_language_model), DeviceConfig.detect()
    )


@pytest.fixture(scope="session")
def small_search(fast_settings, small_corpus_directory, tmp_path_factory):
    """It scores with n-grams, whose perplexities are bitwise equal in any batch and any cache."""
    from search_assertions import SmallSearch

    path = tmp_path_factory.mktemp("space") / "space.yaml"
    return SmallSearch(path, fast_settings | {"language_model": "ngram"}, small_corpus_directory)


@pytest.fixture(scope="session")
def fast_settings(tiny_language_model):
    """The space keys with which a trial takes about a second."""
    return {
        "language_model": tiny_language_model,
        "meaning_model": None,
        "epochs": 3,
        "steps_per_epoch": 6,
        "batch_size": 16,
        "warmup_steps": 1,
    }
