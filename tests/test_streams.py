"""Streams give the result of one whole pass, as early as the model's look-ahead allows."""

import copy
import itertools
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, TINY_LIVE, blocks, streamed

from dtm_zoo import DTMCodec, InputError, Tokens
from dtm_zoo.audio import resample
from dtm_zoo.nn.streams import Local, Rows

STACKS = ("dense_encoder", "packed_encoder", "packed_decoder", "dense_decoder")
CAUSAL = (
    *(f"{stack}.{key}" for stack in STACKS for key in ("kernel=5", "lookahead=0")),
    *("stem=magnitude", "level_lookahead=0", "head=source-filter", "head_lookahead=0"),
)
LIVE = tuple(setting.removeprefix("model.") for setting in [*TINY_LIVE, "head=source-filter"])
EARLY = (*LIVE, "dense_encoder.layers=3")
MODELS = [
    ("debug", ()),
    ("debug+ffr", CAUSAL),
    ("debug+mean-packing", (*CAUSAL, "frame_hops=1", "packed_encoder.lookahead=1")),
    ("debug+strided-conv", ("head=magnitude", "phase_iterations=1")),
    ("debug+fsq", ("frame_hops=1", "duration_embeddings=4", "unpacking=mask+carry")),
    ("ffr-live", EARLY),
    ("vfr-ple-live", (*EARLY, "packing=mean")),
    ("vfr-ple-live", (*EARLY, "dense_encoder.lookahead=2", "packed_encoder.lookahead=1")),
    ("vfr-ple-live", EARLY),
]
SIZES = st.lists(st.integers(0, 3000), min_size=1, max_size=6).filter(lambda s: np.mean(s) > 300)


@cache
def tiny(recipe, overrides):
    torch.manual_seed(0)
    codec = DTMCodec.from_recipe(recipe, [f"model.{setting}" for setting in overrides]).eval()
    codec.tau = 0.003 if codec.config.restarts else codec.tau
    return codec


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model[0])
@settings(max_examples=6)
@given(samples=st.integers(1, 12_000), sizes=SIZES)
def test_any_splitting_gives_the_whole_pass(speech, model, samples, sizes):
    codec, wave = tiny(*model), speech[8000 : 8000 + samples]
    tokens, rebuilt = streamed(codec, blocks(wave, sizes))
    assert tokens == codec.encode(wave, RATE)
    assert torch.allclose(rebuilt, codec.decode(tokens), atol=1e-3)


def test_the_zoo_model_streams_another_rate_and_integers(codec, long_speech):
    wave = (resample(long_speech[: 9 * RATE], RATE, 44_100) * 32767).astype(np.int16)
    tokens, rebuilt = streamed(codec, blocks(wave, [9001, 17, 30_000]), 44_100)
    assert tokens == codec.encode(wave, 44_100)
    assert torch.allclose(rebuilt, codec.decode(tokens), atol=3e-3)


def test_streams_share_a_codec(speech):
    codec, waves = tiny(*MODELS[2]), [speech[:9000], speech[20_000:29_000]]
    encoders, pieces = [codec.stream_encoder() for _ in waves], [[], []]
    for start, index in itertools.product(range(0, 9000, 1000), (0, 1)):
        pieces[index].append(encoders[index].push(torch.tensor(waves[index][start : start + 1000])))
    joined = [
        Tokens.join(filter(None, [*p, e.flush()])) for p, e in zip(pieces, encoders, strict=True)
    ]
    assert joined == codec.encode(waves, RATE)
    with pytest.raises(InputError, match="flushed"):
        encoders[0].push(waves[0])


def test_a_new_stream_sees_changed_weights_while_an_old_one_is_open(speech):
    codec, wave = copy.deepcopy(tiny(*MODELS[-1])), speech[8000:16_000]
    before, encoder, decoder = (
        codec.encode(wave, RATE),
        codec.stream_encoder(),
        codec.stream_decoder(),
    )
    assert len(decoder.push(encoder.push(wave)))
    for weight in codec.parameters():
        weight.data.mul_(1 + torch.randn_like(weight) / 4)  # As a fused optimiser does: no trace.
    tokens, rebuilt = streamed(codec.eval(), blocks(wave, [320]))
    assert tokens == codec.encode(wave, RATE)
    assert not tokens.codes.equal(before.codes)
    assert torch.allclose(rebuilt, codec.decode(tokens), atol=1e-3)


def test_a_stream_can_be_copied_and_its_results_take_a_gradient(speech):
    encoder = tiny(*MODELS[-1]).stream_encoder()
    first = encoder.push(speech[:4000])
    assert copy.deepcopy(encoder).push(speech[4000:8000]) == encoder.push(speech[4000:8000])
    table, gain = torch.nn.Embedding(256, 1), torch.ones(1, requires_grad=True)
    table(first.codes).sum().backward()
    sum((gain * block).sum() for block in tiny(*MODELS[-1]).decode_stream(first)).backward()
    assert table.weight.grad.sum() == len(first)
    assert gain.grad.any()


@pytest.mark.parametrize(("model", "latency"), [(-4, 0.2), (-3, 0.3), (-2, 0.32), (-1, 0.2)])
def test_an_encoder_looks_ahead_while_a_kept_frame_waits_for_its_span(speech, model, latency):
    live = tiny(*MODELS[model])
    wave = np.concatenate([speech[: RATE // 2], np.zeros(RATE, np.float32)])
    encoder, decoder, out, waits = live.stream_encoder(), live.stream_decoder(), 0, []
    for pushed in range(320, len(wave), 320):
        waits.append(pushed - out)
        out += len(decoder.push(encoder.push(wave[pushed - 320 : pushed])))
    assert max(waits) / RATE == live.latency == latency


def test_latency_is_the_worst_wait(codec, speech):
    live = tiny(*MODELS[1])
    encoder, decoder, out, waits = live.stream_encoder(), live.stream_decoder(), 0, []
    for pushed in range(80, 4000, 80):
        waits.append(pushed - out)
        out += len(decoder.push(encoder.push(speech[pushed - 80 : pushed])))
    assert max(waits) / RATE == live.latency == 0.06
    assert codec.latency is None


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model[0])
def test_no_stage_sees_past_the_reach_that_it_states(model):
    codec = tiny(*model)
    for stage in (codec.stem, *(getattr(codec, name) for name in STACKS), codec.head):
        x = torch.randn(60, codec.config.frame_samples if stage is codec.stem else 32) / 4
        changed = torch.cat([x[:40], torch.randn_like(x[40:])])
        with torch.no_grad():
            difference = stage(Rows.of(x)).values - stage(Rows.of(changed)).values
        first = int(difference.any(1).nonzero()[0])
        assert 40 - stage.reach.ahead <= first <= 41 - stage.reach.ahead or stage.reach.ahead > 40


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model[0])
@settings(max_examples=3)
@given(lengths=st.lists(st.integers(1, 500), min_size=2, max_size=4))
def test_a_gpus_batch_of_windows_gives_the_whole_pass(speech, model, lengths):
    codec = tiny(*model)
    samples = np.resize(speech, (sum(lengths), codec.config.frame_samples))

    @torch.no_grad()
    def stages():
        features = codec.stem(Rows(torch.from_numpy(samples), lengths)).values[:, :32]
        noise = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
        return torch.cat([features, codec.head(Rows(noise, lengths)).values], 1)

    expected = stages()
    with mock.patch.object(Local, "forward", lambda self, x, state=None: self.in_windows(x)):
        assert torch.allclose(stages(), expected, atol=1e-3)


def test_a_long_pause_takes_no_memory():
    encoder, held = tiny(*MODELS[2]).stream_encoder(), []
    for _ in range(6):
        encoder.push(np.zeros(2 * RATE, np.float32))
        state = encoder._encoding.state
        rows = [
            state.span.rows,
            *(part.held for part in [*state.stem, *state.dense, *state.packed]),
        ]
        held.append(sum(map(len, rows)))
    assert state.span.merged > 2000
    assert held[-1] <= held[1]


def test_what_needs_the_whole_clip_cannot_stream(codec, fixed_codec, speech):
    with pytest.raises(InputError, match="cannot stream"):
        codec.stream_encoder(token_rate=25)
    with pytest.raises(InputError, match="made by"):
        codec.stream_decoder().push(fixed_codec.encode(speech, RATE))
    assert len(codec.stream_decoder().flush()) == 0
