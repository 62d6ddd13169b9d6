"""Decoding under the speller's prefix scores."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from dtm_zoo import InputError
from dtm_zoo.asr.config import SpellerConfig
from dtm_zoo.asr.guide import Guide, Pieces

ALPHABET = " 'adeghilmnopstuwy"


@pytest.fixture(scope="module")
def tokenizer(tiny_qwen):
    return transformers.AutoTokenizer.from_pretrained(tiny_qwen)


def score(guide, tokenizer, text):
    """The sum of what the guide adds while the language model writes `text` and ends it."""
    ids, total = [*tokenizer(" " + text).input_ids, tokenizer.eos_token_id], 0.0
    for step, chosen in enumerate(ids):
        written = torch.tensor([ids[:step]], dtype=torch.long)
        total += guide(written, torch.zeros(1, len(tokenizer)))[0, chosen].item()
    return total


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["he", "was", "ill", "a", "man's", "too"]), min_size=1, max_size=6))
def test_a_whole_text_scores_its_ctc_likelihood(tokenizer, words):
    text = " ".join(words)
    targets = torch.tensor([ALPHABET.index(character) + 1 for character in text])
    path = torch.stack([targets, targets, 0 * targets], 1).flatten()
    noise = torch.randn(len(path), len(ALPHABET) + 1, generator=torch.Generator().manual_seed(0))
    noise[0, 1] = -100  # The guide forgives a space at the very start.
    slots = (noise + 4 * F.one_hot(path, len(ALPHABET) + 1)).log_softmax(1)
    loss = F.ctc_loss(slots, targets, [len(slots)], [len(targets)], reduction="sum")
    guide = Guide(Pieces(tokenizer, ALPHABET), [slots], SpellerConfig(weight=2, letter_bonus=0.5))
    expected = -2 * loss.item() + 0.5 * len(" " + text)
    assert score(guide, tokenizer, text) == pytest.approx(expected, abs=1e-3)


def test_a_character_that_is_no_token_is_named(tokenizer):
    with pytest.raises(InputError, match="'語', for which"):
        Pieces(tokenizer, "a語")
