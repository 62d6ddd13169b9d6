"""The beam search that picks the codes of a frame that gets only some of Mimi's codebooks."""

import pytest
import torch

from dtm_zoo import load
from dtm_zoo.codecs.merging import sharing


@pytest.fixture(scope="module")
def frames(tiny_mimi, speech):
    mimi = load("mimi-dfr", weights=str(tiny_mimi)).backbone
    with torch.no_grad():
        latents = mimi.latents(torch.from_numpy(speech))
        target = mimi.acoustic.input_proj(latents.T[None])[0].T
    return mimi, latents, target, [layer.codebook.embed for layer in mimi.acoustic.layers]


def test_a_beam_as_wide_as_the_codebook_finds_the_best_pair(frames, monkeypatch):
    mimi, latents, target, tables = frames
    monkeypatch.setattr(sharing, "BEAM", len(tables[0]))
    sums = (tables[0][:, None] + tables[1]).flatten(0, 1)
    best = (target[:, None] - sums).square().sum(-1).argmin(1)
    found = sharing.CodeCandidates(mimi, latents, 8).codes[2]
    assert torch.equal(found[:, 1] * len(tables[1]) + found[:, 2], best)
    assert not torch.equal(found[:, :3], mimi.encode_frames(latents, 3))


def test_the_beam_beats_greedy_codes_and_states_its_errors(frames):
    mimi, latents, target, tables = frames
    choices, greedy = sharing.CodeCandidates(mimi, latents, 8), mimi.encode_frames(latents, 8)

    def errors(codes, depth):
        left = target - sum(tables[book - 1][codes[:, book]] for book in range(1, depth))
        return mimi.acoustic.output_proj(left.T[None])[0].square().sum(0), left.square().sum()

    for depth in (1, 2, 3, 4, 8):
        stated, _ = errors(choices.codes[depth - 1], depth)
        torch.testing.assert_close(choices.errors[depth - 1], stated)
    assert errors(choices.codes[3], 4)[1] < errors(greedy, 4)[1]
    assert torch.equal(choices.codes[7], greedy)
