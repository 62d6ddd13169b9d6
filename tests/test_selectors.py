import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import RATE, ROOT

from dtm_zoo import InputError
from dtm_zoo.selectors import Frames, calibrate, list_selectors, register_selector, select
from dtm_zoo.selectors.entropy import frame_entropies
from dtm_zoo.selectors.ple import crossings, neighbour_distances
from dtm_zoo.selectors.pooling import nmse

NAMES = list_selectors()
THRESHOLDS = ["similarity", "ple", "tadpc", "greedy", "ple-reset"]
SEEDS = st.integers(0, 2**16)


def walk(seed, frames, kind="walk"):
    noise = np.random.default_rng(seed).normal(size=(frames, 5)).astype(np.float32)
    return {
        "walk": 0.5 * noise + np.roll(noise, 1, 0),
        "constant": np.ones_like(noise) * 0.3,
        "zero": noise * 0,
        "gaps": noise * (noise[:, :1] > 0),
    }[kind]


def cosine(a, b):
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def partitions(frames, count, longest):
    for cuts in itertools.combinations(range(1, frames), count - 1):
        if np.diff([0, *cuts, frames]).max() <= longest:
            yield [0, *cuts]


def plain_entropies(wave, frames):
    parts = np.split(wave.astype(float), [f * len(wave) // frames for f in range(1, frames)])
    centres = np.linspace(-1, 1, 64)
    counts = np.array([np.exp(-(((p[:, None] - centres) * 31.5) ** 2) / 2).sum(0) for p in parts])
    shares = counts / counts.sum(1, keepdims=True) + 1e-300
    return -(shares * np.log2(shares)).sum(1)


def test_the_manual_describes_every_selector():
    section = (ROOT / "docs" / "boundaries.md").read_text().split("\n## Selectors")[1]
    described = re.findall(r"^\| `([\w-]+)` \|", section.split("\n## ")[0], re.MULTILINE)
    assert sorted(described) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
@given(
    seed=SEEDS,
    frames=st.integers(1, 40),
    count=st.integers(0, 45),
    longest=st.none() | st.integers(1, 9),
    kind=st.sampled_from(["walk", "constant", "zero", "gaps"]),
)
@example(seed=0, frames=1, count=1, longest=8, kind="walk")
@example(seed=0, frames=12, count=4, longest=3, kind="walk")
def test_invariants(name, seed, frames, count, longest, kind):
    features, wave = walk(seed, frames, kind), np.sin(np.arange(frames * 20.0) ** 2)
    found = [select(name, features, num_tokens=count, max_span=longest, waveform=wave)]
    assert len(found[0]) == min(max(count, -(-frames // (longest or frames))), frames)
    if name in THRESHOLDS:
        found.append(select(name, features, threshold=0.1 + seed % 9 / 10, max_span=longest))
    for starts in found:
        lengths = np.diff(starts, append=frames)
        assert starts[0] == 0
        assert 1 <= lengths.min() <= lengths.max() <= (longest or frames)


@pytest.mark.parametrize("name", ["codecslime", "optimal", "entropy-mass", "atome", "similarity"])
@given(seed=SEEDS, frames=st.integers(2, 10), share=st.floats(0, 1), longest=st.integers(2, 6))
def test_programmes_match_brute_force(name, seed, frames, share, longest):
    longest = 2 if name == "atome" else longest
    x, count = walk(seed, frames).astype(float), max(round(share * frames), -(-frames // longest))
    rng = np.random.default_rng(seed)
    wave = (rng.uniform(-1, 1, (frames, 50)) * rng.random((frames, 1))).ravel().astype(np.float32)
    entropies = plain_entropies(wave, frames)
    span_cost = {
        "codecslime": lambda a, b: np.linalg.norm(x[a:b] - x[a:b].mean(0), axis=1).sum(),
        "optimal": lambda a, b: np.square(x[a:b] - x[a:b].mean(0)).sum(),
        "entropy-mass": lambda a, b: (entropies[a:b].sum() - entropies.sum() / count) ** 2,
        "atome": lambda a, b: -cosine(x[a], x[a + 1]) if b - a == 2 else 0,
        "similarity": lambda a, b: cosine(x[a - 1], x[a]) if a else 0,
    }[name]

    def cost(starts):
        return sum(itertools.starmap(span_cost, itertools.pairwise([*starts, frames])))

    starts = select(name, x, num_tokens=count, max_span=longest, waveform=wave)
    assert cost(starts) == pytest.approx(
        min(map(cost, partitions(frames, count, longest))), abs=1e-5
    )


def test_entropies_match_the_plain_histogram(speech):
    for wave in (speech, (speech * 30).clip(-1, 1), speech * 0):
        found = frame_entropies(Frames(np.ones((37, 1)), wave))
        assert found == pytest.approx(plain_entropies(wave, 37), abs=1e-6)


def at_angles(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1)


def test_worked_examples():
    # Distances: 0, .5, 0, 0, 2, .5, .5. The path: 0, .5, .5, .5, 2.5, 3, 3.5.
    x = at_angles(0, 60, 60, 60, 240, 300, 360)
    assert select("ple", x, threshold=0.8).tolist() == [0, 4, 6]
    assert select("ple", x, threshold=0.8, max_span=3).tolist() == [0, 3, 4, 6]
    assert select("ple-reset", x, threshold=0.8).tolist() == [0, 4, 6]
    assert select("ple", x, threshold=1.4).tolist() == [0, 4, 5]
    assert select("ple-reset", x, threshold=1.4).tolist() == [0, 4]
    assert select("ple-reset", x, threshold=0.8, max_span=2).tolist() == [0, 2, 4, 6]
    assert select("ple-reset", x, num_tokens=2).tolist() == [0, 4]
    assert select("similarity", torch.tensor(x), threshold=0.6).tolist() == [0, 1, 4, 5, 6]
    assert select("uniform", x, num_tokens=3).tolist() == [0, 2, 4]
    assert len(select("atome", walk(0, 125), ratio=0.3397)) == 83
    stacked = at_angles(0, 1, 10, 11, 90, 91, 170, 171)
    assert select("atome", stacked, num_tokens=3).tolist() == [0, 4, 6]


@given(seed=SEEDS, frames=st.integers(1, 60), tau=st.floats(0.01, 3))
def test_select_cuts_where_the_codecs_own_ple_does(seed, frames, tau):
    x, rng = walk(seed, frames).astype(np.float32), np.random.default_rng(seed)
    x = x[np.sort(rng.integers(frames, size=frames))]  # Some frames repeat, and some are zero.
    x[rng.random(frames) < 0.2] = 0
    keep = crossings(neighbour_distances(torch.from_numpy(x)).numpy().cumsum(), tau)
    assert select("ple", x, threshold=tau).tolist() == np.flatnonzero(keep).tolist()


@given(seed=SEEDS, tau=st.floats(0.1, 3), longest=st.integers(2, 9))
def test_ple_reset_forgets_what_came_before_a_cut(seed, tau, longest):
    x = walk(seed, 60)
    starts = select("ple-reset", x, threshold=tau, max_span=longest)
    rest = select("ple-reset", x[starts[2] :], threshold=tau, max_span=longest)
    assert (rest + starts[2]).tolist() == starts[2:].tolist()


@given(seed=SEEDS, frames=st.integers(2, 30), threshold=st.floats(0.3, 0.9))
def test_tadpc_follows_its_definition(seed, frames, threshold):
    x = walk(seed, frames + 10).astype(float)
    size = len(x)
    phi = np.array([[(1 + cosine(a, b)) / 2 for b in x] for a in x])
    rho = np.exp([np.sort(np.delete(phi[i], i))[-10:].mean() for i in range(size)])
    delta = [min(1 - phi[i, rho > rho[i]], default=max(1 - phi[i])) for i in range(size)]
    score, free, starts = rho * delta, set(range(size)), []
    while free:
        span = [max(free, key=score.__getitem__)]
        for step in (1, -1):
            t = span[0] + step
            while t in free and len(span) < 4 and phi[span[0], t] - 0.2 * score[t] > threshold:
                span.append(t)
                t += step
        free -= set(span)
        starts.append(min(span))
    assert select("tadpc", x, threshold=threshold, max_span=4).tolist() == sorted(starts)


@given(seed=SEEDS, count=st.integers(1, 20))
def test_greedy_follows_its_definition(seed, count):
    x, edges = walk(seed, 20).astype(float), list(range(21))
    while len(edges) > count + 1:
        means = [x[a:b].mean(0) for a, b in itertools.pairwise(edges)]
        del edges[1 + np.argmax([cosine(*pair) for pair in itertools.pairwise(means)])]
    assert select("greedy", x, num_tokens=count).tolist() == edges[:-1]


def test_optimal_bounds_every_nmse():
    x, options = walk(1, 200), {"num_tokens": 70, "max_span": 8, "waveform": np.ones(400)}
    errors = {name: nmse(x, select(name, x, **options)) for name in NAMES}
    assert min(errors, key=errors.get) == "optimal"


@pytest.mark.parametrize("name", THRESHOLDS)
def test_a_calibrated_threshold_holds_on_other_clips(name):
    clips = [walk(seed, 250) for seed in range(8)]
    threshold = calibrate(name, clips[:4], seconds=80, rate=6.25, max_span=8)
    spans = [len(select(name, clip, threshold=threshold, max_span=8)) for clip in clips]
    assert sum(spans[:4]) == pytest.approx(500, abs=3)
    assert sum(spans[4:]) == pytest.approx(500, rel=0.12)
    with pytest.raises(InputError, match="cannot give 20"):
        calibrate(name, clips[:4], seconds=80, rate=20)


def test_users_register_their_own(codec, speech):
    def loud(frames, threshold, longest):
        return np.union1d(np.flatnonzero(frames.norms > threshold), range(0, len(frames), longest))

    register_selector("loud", by_threshold=loud, thresholds=(100, 0))
    assert select("loud", [[1], [0], [9], [0]], threshold=5).tolist() == [0, 2]
    assert len(codec.encode(speech[:16_000], RATE, selector="loud")) == 50
    register_selector("broken", by_budget=lambda *_: [1, 0])
    with pytest.raises(InputError, match="broken: starts must rise"):
        select("broken", walk(0, 5), num_tokens=2)


def test_mistakes_and_oversized_input_are_refused():
    x, huge = walk(0, 9), np.ones((400_000, 1), np.float32)
    for name, features, options, message in [
        ("codec-slime", x, {"num_tokens": 2}, "nearest is 'codecslime'"),
        ("uniform", x, {"threshold": 0.5}, "pass num_tokens"),
        ("ple", x, {}, "exactly one"),
        ("ple", x, {"threshold": 0}, "above 0"),
        ("ple", x * np.nan, {"threshold": 1}, "NaN"),
        ("ple", x[None], {"threshold": 1}, r"not \[frames, dim\]"),
        ("entropy-mass", x, {"num_tokens": 2}, "waveform="),
        ("tadpc", huge, {"threshold": 0.5}, "limit"),
        *((n, huge, {"ratio": 0.5, "max_span": 8}, "limit") for n in ("codecslime", "atome")),
    ]:
        with pytest.raises(InputError, match=message):
            select(name, features, **options)


@pytest.mark.parametrize("name", NAMES)
def test_any_selector_replaces_ple_in_a_codec(codec, speech, name):
    tokens = codec.encode(speech[:32_000], RATE, selector=name, token_rate=40)
    assert len(tokens) == 80
    assert (tokens == codec.encode(speech[:32_000], RATE, token_rate=40)) == (name == "ple")
    assert codec.decode(tokens).shape == (32_000,)
