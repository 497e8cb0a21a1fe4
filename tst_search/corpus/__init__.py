"""Corpus loading, text normalization, vocabularies and batching."""

from tst_search.corpus.corpus import Corpus
from tst_search.corpus.export import write_corpus
from tst_search.corpus.loading import CorpusSource, load_corpus, locate_data
from tst_search.corpus.readers.options import ReaderOptions
from tst_search.corpus.summary import CorpusSummary, describe_corpus

__all__ = [
    "Corpus",
    "CorpusSource",
    "CorpusSummary",
    "ReaderOptions",
    "describe_corpus",
    "load_corpus",
    "locate_data",
    "write_corpus",
]
