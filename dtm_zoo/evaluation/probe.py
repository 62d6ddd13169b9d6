"""A linear probe on a codec's frozen quantized features, as in the ARCH benchmark."""

from collections import Counter
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance
from dtm_zoo.report.bootstrap import pooled, resampling_groups
from dtm_zoo.report.tables import Table

RIDGE = 1e-2


def _features(codec: Codec, utterances: Sequence[Utterance]) -> Tensor:
    """The mean over time of each clip's quantized features, [clips, dim]."""
    means = []
    for utterance in tqdm(utterances, unit=" files", disable=None):
        if utterance.label is None:
            utterance.clip()  # A bad row has a better message of its own.
            raise InputError(f"{utterance.id}: has no label; the manifest needs a column 'label'")
        means.append(codec.mean_features(codec.encode(utterance.clip())).cpu())
    return torch.stack(means).double()


def probe(codec: Codec, train: Sequence[Utterance], test: Sequence[Utterance]) -> Table:
    """Logistic regression on standardised features, fitted to convergence."""
    seen, unseen = _features(codec, train), _features(codec, test)
    mean, scale = seen.mean(0), seen.std(0, correction=0) + 1e-9
    seen, unseen = (F.pad((x - mean) / scale, (0, 1), value=1) for x in (seen, unseen))
    classes = [label for label, _ in Counter(one.label for one in train).most_common()]
    targets = torch.tensor([classes.index(one.label) for one in train])
    weights = seen.new_zeros(seen.shape[1], len(classes), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(seen @ weights, targets) + RIDGE / 2 * weights[:-1].square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    groups = resampling_groups([one.speaker for one in test])
    guesses = {
        codec.name: (unseen @ weights).argmax(1).tolist(),
        "the commonest label": [0] * len(test),
    }
    rows = [
        (
            name,
            pooled(
                [(100 * (classes[i] == one.label), 1) for i, one in zip(chosen, test, strict=True)],
                groups,
            ),
        )
        for name, chosen in guesses.items()
    ]
    title = f"{len(classes)} classes, {len(train)} training and {len(test)} test clips"
    return Table(title, ["system", "accuracy %"], rows)
