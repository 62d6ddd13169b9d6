"""Teach any `transformers` causal language model to read and write speech tokens."""

from dtm_zoo.lm.embeddings import extend_embeddings
from dtm_zoo.lm.packing import PackedCollator, pack
from dtm_zoo.lm.sampling import SpeechLogitsProcessor
from dtm_zoo.lm.sequences import build_prompt, build_sequences
from dtm_zoo.lm.streaming import SpeechStreamer
from dtm_zoo.lm.tokenizer import SpeechVocabulary, extend_tokenizer

__all__ = [
    "PackedCollator",
    "SpeechLogitsProcessor",
    "SpeechStreamer",
    "SpeechVocabulary",
    "build_prompt",
    "build_sequences",
    "extend_embeddings",
    "extend_tokenizer",
    "pack",
]
