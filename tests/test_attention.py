"""Every attention path against a plain masked one. The CUDA tests skip without a GPU."""

from importlib.util import find_spec

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import RATE

from dtm_zoo import DTMCodec
from dtm_zoo.codecs.dtm import batching
from dtm_zoo.nn.attention import Blockwise, Fused, checked, flash_kernel, torch_kernel
from dtm_zoo.nn.transformer import Stack
from dtm_zoo.speed.cases import changed_share

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
flash = pytest.mark.skipif(not find_spec("flash_attn"), reason="needs flash-attn")
LENGTHS = st.lists(st.integers(1, 50), min_size=1, max_size=4)


def plain_kernel(query, key, value, edges, longest, reach):
    rows = torch.arange(len(query), device=query.device)
    owners = torch.bucketize(rows, edges, right=True)
    assert longest == edges.diff().max()
    allowed = (owners == owners[:, None]) & ((rows - rows[:, None]).abs() <= reach)
    scores = torch.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~allowed, -torch.inf).softmax(-1), value)


def assert_agrees(plan_for, lengths, reach, device="cpu", dtype=torch.float32, atol=1e-5):
    owners = torch.repeat_interleave(torch.tensor([*lengths, -sum(lengths) % reach]))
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


@given(LENGTHS, st.sampled_from([1, 4, 16, 32, 64]))
def test_blockwise_attention_agrees_forward_and_backward(lengths, reach):
    assert_agrees(Blockwise.of, [length * max(reach // 16, 1) for length in lengths], reach)


@given(LENGTHS)
def test_no_sequence_in_a_stack_sees_another(lengths):
    torch.manual_seed(0)
    stack = Stack(layers=2, width=16, heads=2, hidden=16, window=8, kernel=5, eps=1e-5)
    x = torch.randn(sum(lengths), 16)
    alone = torch.cat([stack(rows, [len(rows)]) for rows in x.split(lengths)])
    assert torch.allclose(stack(x, lengths), alone, atol=1e-5)
    with torch.no_grad():
        assert torch.allclose(stack(x, lengths), alone, atol=1e-5)


def test_a_kernel_that_ignores_the_window_is_an_error():
    def windowless(query, key, value, edges, longest, reach):
        return plain_kernel(query, key, value, edges, longest, longest)

    assert checked(plain_kernel, torch.device("cpu"), torch.float32) is plain_kernel
    with pytest.raises(RuntimeError, match="windowless does not compute windowed attention"):
        checked(windowless, torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("token_rate", [None, 33])
def test_packed_batches_agree_with_single_clips(codec, long_speech, token_rate, monkeypatch):
    clips = [
        long_speech[a:b] for a, b in [(0, 1), (0, 36_800), (9, 99_999), (9000, 20_200), (0, 16_000)]
    ]
    packed = DTMCodec.from_pretrained("vfr-ple-small")
    packed.pack_batches, packed.piece_size = True, 400
    monkeypatch.setattr(batching, "BATCH_FRAMES", 300)
    expected = codec.encode(clips, RATE, token_rate=token_rate)
    assert packed.encode(clips, RATE, token_rate=token_rate) == expected
    for ours, theirs in zip(packed.decode(expected), codec.decode(expected), strict=True):
        assert torch.allclose(ours, theirs, atol=0.02)


@cuda
@pytest.mark.parametrize("kernel", [torch_kernel, pytest.param(flash_kernel, marks=flash)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_cuda_kernels_agree_forward_and_backward(kernel, dtype):
    def plan_for(owners, reach):
        return Fused.of(kernel, owners, reach, torch.device("cuda"))

    assert_agrees(plan_for, [1, 300, 64, 129], 64, "cuda", dtype, atol=0.05)


@cuda
@pytest.mark.parametrize(("dtype", "most_changed"), [("float32", 0.05), ("bfloat16", 0.8)])
def test_cuda_round_trip(codec, samples, dtype, most_changed):
    clips = [sample.clip() for sample in samples]
    fast, expected = DTMCodec.from_pretrained(device="cuda", dtype=dtype), codec.encode(clips)
    assert changed_share(fast.encode(clips), expected) < most_changed
    for ours, theirs in zip(fast.decode(expected), codec.decode(expected), strict=True):
        assert ours.std() == pytest.approx(theirs.std(), rel=0.05)
