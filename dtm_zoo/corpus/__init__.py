"""Corpora in, token datasets out."""

from dtm_zoo.corpus.shards import SourceOptions
from dtm_zoo.corpus.sources import read_source, register_source
from dtm_zoo.corpus.utterance import Utterance

__all__ = ["SourceOptions", "Utterance", "read_source", "register_source"]
