"""Token datasets: make, load and publish them."""

from dtm_zoo.corpus.inspection import describe_dataset, verify_dataset
from dtm_zoo.corpus.token_datasets import (
    build_q1,
    iter_tokens,
    list_configs,
    load_tokens,
    publish_tokens,
    token_model,
    token_space,
)
from dtm_zoo.corpus.tokenizing import tokenize

__all__ = [
    "build_q1",
    "describe_dataset",
    "iter_tokens",
    "list_configs",
    "load_tokens",
    "publish_tokens",
    "token_model",
    "token_space",
    "tokenize",
    "verify_dataset",
]
