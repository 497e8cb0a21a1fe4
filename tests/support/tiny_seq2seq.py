"""Encoder-decoders with random weights, and tokenizers that are trained on the spot."""

from pathlib import Path

import torch
from filelock import FileLock

from tst_search.corpus import load_corpus
from tst_search.storage.cache import get_cache_directory

RUSSIAN_WORDS = ["Еда", "была", "ужасной", "чудесной", "Официант", "номер", "грубит", "помогает"]


def build_tokenizer(architecture):
    """Return a byte-level BPE for `bart`, or else a BPE with an unknown token, as T5 has."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    alphabet, template = [chr(code) for code in range(33, 123)], "$A </s>"
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    if architecture == "bart":
        alphabet, template = pre_tokenizers.ByteLevel.alphabet(), "<s> $A </s>"
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    lines = [line for lines in load_corpus("demo").train for line in lines[:500]]
    lines += 100 * ["negative: positive:"]
    if architecture == "mt5":
        lines += 100 * RUSSIAN_WORDS
    special_tokens = ["<pad>", "</s>", "<unk>", "<s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special_tokens, initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator(lines, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("</s>", 1), ("<s>", 3)]
    )
    roles = ["pad_token", "eos_token", "unk_token", "bos_token"]
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, **dict(zip(roles, special_tokens, strict=True))
    )


def build_network(architecture, vocabulary_size, max_length):
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    sizes = {"num_layers": 1, "num_heads": 2, "d_kv": 16, "d_ff": 32, "decoder_start_token_id": 0}
    if architecture == "bart":
        sizes = {"decoder_start_token_id": 1, "bos_token_id": 3}
        sizes |= {"init_std": 0.2, "forced_eos_token_id": None}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    sizes["max_position_embeddings"] = max_length
    config = AutoConfig.for_model(
        architecture,
        vocab_size=vocabulary_size,
        d_model=32,
        pad_token_id=0,
        eos_token_id=1,
        **sizes,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return AutoModelForSeq2SeqLM.from_config(config)


def get_tiny_seq2seq(architecture="t5", max_length=96):
    """Return the directory of the model `t5`, `mt5` or `bart`, which is built on first use.

    A random model decodes until its length limit, so a small `max_length` saves time.
    """
    directory = Path(get_cache_directory()) / f"tiny_{architecture}_{max_length}"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            tokenizer = build_tokenizer(architecture)
            build_network(architecture, len(tokenizer), max_length).save_pretrained(directory)
            tokenizer.save_pretrained(directory)
    return str(directory)
