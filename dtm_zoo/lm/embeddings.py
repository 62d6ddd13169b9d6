"""Embeddings for the speech ids, started from the codebook's vectors."""

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.lm.tokenizer import SpeechVocabulary
from dtm_zoo.tokens.sequence import Tokens

SPREAD = 0.5
"""Of new rows around the mean text row, relative to the text rows. At 1, the new logits drown
the text: the text loss of SmolLM2 rises by 1.8 nats, and at 0.5 by 0.04."""
DURATION_WEIGHT = 0.5
"""Of the duration in a fused id's row, relative to the code."""


def _codebook(codec: Codec, book: int) -> Tensor:
    """One codebook's vectors, [codes, dim], centred and with a mean square length of 1."""
    space = codec.space
    if book:
        codes = torch.zeros(1 << space.bits[book], space.codebooks, dtype=torch.long)
        codes[:, book] = torch.arange(len(codes))
        vectors = codec.embed(Tokens(codes, [space.stride or 1] * len(codes), space=space))
    else:
        vectors = codec.code_vectors()
    vectors = vectors.float().cpu()
    vectors = vectors - vectors.mean(0)
    return vectors / vectors.square().sum(1).mean().sqrt()


def _directions(vocabulary: SpeechVocabulary, codec: Codec, width: int) -> Tensor:
    """[speech ids and markers, width], of about unit variance. Near codes get near rows."""
    generator = torch.Generator().manual_seed(0)  # Every process of a job gets the same rows.

    def noise(rows: int) -> Tensor:
        return torch.randn(rows, width, generator=generator)

    books = [_codebook(codec, book) for book in range(codec.space.codebooks)]
    rows = [vectors @ noise(vectors.shape[1]) for vectors in books]
    if vocabulary.folded > 1:
        mixed = rows[0] + DURATION_WEIGHT * noise(vocabulary.folded)[:, None]
        rows[0] = mixed.flatten(0, 1) / np.hypot(1, DURATION_WEIGHT)
    return torch.cat([*rows, noise(vocabulary.marker_ids.stop - vocabulary.code_ids.stop)])


@torch.no_grad()
def extend_embeddings(model: PreTrainedModel, vocabulary: SpeechVocabulary, codec: Codec) -> None:
    """Give a model input and output rows for the speech ids and markers, in place.

    Codes that sound alike start with similar rows, so what the model learns about one holds for
    its neighbours. Text rows do not change. A model that was extended before keeps its rows.

    Args:
        model: Any `transformers` causal language model.
        vocabulary: From `extend_tokenizer`.
        codec: The codec of that vocabulary.

    Raises:
        InputError: The model or the vocabulary belongs to another codec or layout.

    Example:
        >>> extend_embeddings(model, extend_tokenizer(tokenizer, codec), codec)
    """
    codec.check_space(vocabulary.space, "the vocabulary's ids")
    wanted = f"{vocabulary.signature} from id {vocabulary.offset}"
    held = getattr(model.config, "dtm_zoo_vocabulary", None)
    if held == wanted:
        return
    if held:
        raise InputError(f"the model was extended for {held}, not for {wanted}")

    rows = len(model.get_input_embeddings().get_parameter("weight"))
    text_rows, size = min(vocabulary.offset, rows), max(len(vocabulary.tokenizer), rows)
    inputs = model.resize_token_embeddings(size, mean_resizing=False)
    new = slice(vocabulary.offset, vocabulary.marker_ids.stop)
    head = model.get_output_embeddings()
    for table in {inputs.weight, head.weight}:  # One table, if tied.
        spread, mean = torch.std_mean(table[:text_rows].float(), 0)
        directions = _directions(vocabulary, codec, table.shape[1]).to(table.device)
        table[new] = mean + SPREAD * spread * directions
    if getattr(head, "bias", None) is not None:
        head.bias[new] = head.bias[:text_rows].mean()
    model.config.dtm_zoo_vocabulary = wanted
