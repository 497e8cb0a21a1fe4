"""The language models that measure perplexity."""
