"""Each kernel and each GPU path against a plain one. The CUDA tests skip without a GPU.

egs/offline runs this file without conftest.py or PyAV.
"""

import pystoi
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from dtm_zoo import DTMCodec, Tokens
from dtm_zoo.core.files import SAMPLE
from dtm_zoo.nn.attention import (
    Blockwise,
    Fused,
    best_kernel,
    block_size,
    checked,
    flash_kernel,
    torch_kernel,
)
from dtm_zoo.nn.kernels import depthwise_conv
from dtm_zoo.nn.streams import Reach, Rows
from dtm_zoo.nn.transformer import Stack
from dtm_zoo.speed.cases import changed_share

RATE = 16_000
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
flash = pytest.mark.skipif(best_kernel() is not flash_kernel, reason="needs flash-attn")
DEVICES = ["cpu", pytest.param("cuda", marks=cuda)]
LENGTHS = st.lists(st.integers(1, 50), min_size=1, max_size=4)


def plain_kernel(query, key, value, edges, longest, reach):
    rows = torch.arange(len(query), device=query.device)
    owners = torch.bucketize(rows, edges, right=True)
    assert longest == edges.diff().max()
    apart = rows - rows[:, None]
    allowed = (owners == owners[:, None]) & (apart >= -reach.behind) & (apart <= reach.ahead)
    scores = torch.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~allowed, -torch.inf).softmax(-1), value)


def assert_agrees(plan_for, lengths, reach, device="cpu", dtype=torch.float32, atol=1e-5):
    owners = torch.repeat_interleave(torch.tensor([*lengths, -sum(lengths) % reach.behind]))
    torch.manual_seed(0)
    inputs = torch.randn(3, len(owners), 2, 32).to(dtype).float().requires_grad_()
    weights = torch.randn(inputs.shape[1:])
    plain = Fused.of(plain_kernel, owners, reach, torch.device("cpu")).attend(*inputs)
    found = plan_for(owners, reach).attend(*inputs.to(device, dtype)).float().cpu()
    with torch.no_grad():
        unrecorded = (
            plan_for(owners, reach).attend(*inputs.detach().to(device, dtype)).float().cpu()
        )
    gradients = [torch.autograd.grad((x * weights).sum(), inputs)[0] for x in (plain, found)]
    for ours, theirs in [(found, plain), (unrecorded, plain), gradients]:
        assert torch.allclose(ours, theirs, atol=atol)


@given(LENGTHS, st.sampled_from([1, 4, 16, 32, 64]), st.booleans(), st.booleans())
def test_blockwise_attention_agrees_forward_and_backward(lengths, reach, causal, inferring):
    def plan_for(owners, window):
        return Blockwise.of(owners, window, block_size(reach, inferring))

    lengths = [length * max(reach // 16, 1) for length in lengths]
    assert_agrees(plan_for, lengths, Reach(reach, 0 if causal else reach))


@given(LENGTHS, st.sampled_from([None, 0, 3]))
def test_no_sequence_in_a_stack_sees_another(lengths, lookahead):
    torch.manual_seed(0)
    shape = {"layers": 2, "width": 16, "heads": 2, "hidden": 16, "window": 8, "kernel": 5}
    stack = Stack(**shape, eps=1e-5, lookahead=lookahead)
    x = Rows(torch.randn(sum(lengths), 16), lengths)
    alone = torch.cat([stack(Rows.of(rows)).values for rows in x.split()])
    assert torch.allclose(stack(x).values, alone, atol=1e-5)
    with torch.no_grad():
        assert torch.allclose(stack(x).values, alone, atol=1e-5)


def test_a_kernel_that_ignores_the_window_is_an_error():
    def windowless(query, key, value, edges, longest, reach):
        return plain_kernel(query, key, value, edges, longest, Reach(longest, longest))

    assert checked(plain_kernel, torch.device("cpu"), torch.float32) is plain_kernel
    with pytest.raises(RuntimeError, match="windowless does not compute windowed attention"):
        checked(windowless, torch.device("cpu"), torch.float32)


@cuda
@pytest.mark.parametrize("kernel", [torch_kernel, pytest.param(flash_kernel, marks=flash)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_cuda_kernels_agree_forward_and_backward(kernel, dtype):
    def plan_for(owners, reach):
        return Fused.of(kernel, owners, reach, torch.device("cuda"))

    assert_agrees(plan_for, [1, 300, 64, 129], Reach(64, 64), "cuda", dtype, atol=0.05)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("rows", "ahead"), [(1, 0), (3, 2), (40, 0), (40, 1)])
def test_a_depthwise_convolution_sums_its_taps(device, rows, ahead):
    torch.manual_seed(0)
    x, taps = torch.randn(rows, 8), torch.randn(5, 8)
    expected = torch.nn.functional.pad(x, (0, 0, 4 - ahead, ahead)).unfold(0, 5, 1) * taps.T
    found = depthwise_conv(x.to(device), taps.to(device), ahead).cpu()
    assert torch.allclose(found, expected.sum(2), atol=0.01)


@pytest.mark.parametrize("device", DEVICES)
def test_batches_that_follow_each_other_keep_their_clips_apart(device, monkeypatch):
    """Codes stay on the device until the last batch, and a long clip goes between the batches."""
    wave = soundfile.read(SAMPLE, dtype="float32")[0]
    clips = [wave[3001 * n :][: length * 4000] for n, length in enumerate([4, 3, 5, 20, 6, 3, 4])]
    codec = DTMCodec.from_pretrained(device=device)
    alone = [codec.encode(clip, RATE) for clip in clips]
    sounds = [codec.decode(tokens) for tokens in alone]
    monkeypatch.setattr(DTMCodec, "_batch_frames", 250)
    monkeypatch.setattr(DTMCodec, "piece_size", 250)
    for ours, theirs in zip(codec.encode(clips, RATE), alone, strict=True):
        assert changed_share([ours], [theirs]) < 0.2
    for ours, theirs in zip(codec.decode(alone), sounds, strict=True):
        assert pystoi.stoi(theirs.numpy(), ours.numpy(), RATE) > 0.95


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "most_changed"), [("float32", 0.05), ("bfloat16", 0.8)])
def test_a_round_trip_agrees_with_float32_on_a_cpu(device, dtype, most_changed):
    wave = soundfile.read(SAMPLE, dtype="float32")[0]
    clips, codec = [wave[: 3 * RATE], wave[3 * RATE : 5 * RATE]], DTMCodec.from_pretrained()
    fast, expected = DTMCodec.from_pretrained(device=device, dtype=dtype), codec.encode(clips, RATE)
    assert changed_share(fast.encode(clips, RATE), expected) < most_changed
    encoder = fast.stream_encoder()
    streamed = Tokens.join(filter(None, [encoder.push(clips[0]), encoder.flush()]))
    assert changed_share([streamed], expected[:1]) < most_changed
    for ours, theirs in zip(fast.decode(expected), codec.decode(expected), strict=True):
        assert pystoi.stoi(theirs.numpy(), ours.numpy(), RATE) > 0.95
