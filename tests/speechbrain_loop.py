"""A real Brain loop, in a process of its own: SpeechBrain's lazy modules break Hypothesis."""

import speechbrain
import torch
from hyperpyyaml import load_hyperpyyaml
from speechbrain.dataio.dataset import DynamicItemDataset
from support import RATE, SAMPLES

from dtm_zoo import load
from dtm_zoo.audio import read_audio

HPARAMS = """
tokenizer: !new:dtm_zoo.integrations.speechbrain.DTMTokenizer
    source: vfr-ple-small
head: !new:torch.nn.Linear [8, 1]
"""
codec, speech = load(), read_audio(SAMPLES / "austen-0880.flac", RATE)
waves, seen = [torch.tensor(speech[:n]) for n in (16_001, 30_000)], []


class Brain(speechbrain.Brain):
    def compute_forward(self, batch, stage):
        tokens, vectors, audio = self.modules.tokenizer(*batch.sig)
        seen.append((tokens, audio))
        return self.modules.head(vectors)

    def compute_objectives(self, predictions, batch, stage):
        return predictions.square().mean()


modules = load_hyperpyyaml(HPARAMS)
before = modules["head"].weight.clone()
data = DynamicItemDataset({str(i): {"sig": w} for i, w in enumerate(waves)}, output_keys=["sig"])
brain = Brain(modules, lambda weights: torch.optim.SGD(weights, 0.1), run_opts={"device": "cpu"})
brain.fit(range(1), data, train_loader_kwargs={"batch_size": 2})
assert not torch.equal(modules["head"].weight, before)
((tokens, audio),) = seen
assert audio.shape == (2, 1, 30_000)
for row, share, expected in zip(
    tokens, modules["tokenizer"].lengths(tokens), codec.encode(waves, RATE), strict=True
):
    assert torch.equal(
        row[: round(share.item() * len(row))].T,
        torch.stack([expected.codes, expected.durations]),
    )
print("trained")
