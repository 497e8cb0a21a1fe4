"""Fixtures for the GPU tests. Every model has random weights, so nothing is downloaded."""

import pytest
import torch

from tiny_seq2seq import get_tiny_seq2seq
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.training.context import TrainingContext


@pytest.fixture(scope="session")
def random_models(small_corpus, tmp_path_factory):
    """The directories of a small BERT, GPT-2 and Llama, whose tokens are the corpus's words."""
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += Vocabulary.from_corpus(small_corpus, min_count=1).words[4:]
    tokenizer = transformers.BertTokenizer(
        {token: index for index, token in enumerate(tokens)}, bos_token="[CLS]", eos_token="[SEP]"
    )
    common = {"vocab_size": len(tokens), "bos_token_id": 2, "eos_token_id": 3}
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, **common}
    torch.manual_seed(0)
    models = {
        "bert": transformers.BertForMaskedLM(transformers.BertConfig(**sizes)),
        "gpt2": transformers.GPT2LMHeadModel(
            transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, n_positions=64, **common)
        ),
        "llama": transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)),
    }
    directories = {}
    for name, model in models.items():
        directories[name] = str(tmp_path_factory.mktemp(name))
        model.save_pretrained(directories[name])
        tokenizer.save_pretrained(directories[name])
    return directories


@pytest.fixture(scope="session")
def gpu_context(small_corpus, random_models):
    return TrainingContext(
        small_corpus, EvaluatorConfig(random_models["gpt2"]), DeviceConfig.detect(gpu=True)
    )


@pytest.fixture(scope="session")
def make_settings(random_models):
    """A function from a generator's name and overrides to the settings of a short training."""
    by_generator = {
        "bert": {"pretrained": random_models["bert"]},
        "style_transformer": {"width": 32, "layers": 2},
        "seq2seq": {"pretrained": get_tiny_seq2seq()},
    }

    def make(generator, **overrides):
        settings = {"generator": generator, "bert_model": random_models["bert"]}
        settings |= {"loss_order": "together", "epochs": 2, "steps_per_epoch": 4, "batch_size": 16}
        settings |= {"warmup_steps": 1, "n_d": 2, "discriminator_width": 32}
        return settings | {"discriminator_layers": 1} | by_generator.get(generator, {}) | overrides

    return make
