"""A linear probe on a codec's frozen quantized features, as in the ARCH benchmark."""

from collections.abc import Sequence

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance
from dtm_zoo.report.bootstrap import pooled, resampling_groups
from dtm_zoo.report.tables import Table

RIDGE = 1e-2


def _features(codec: Codec, utterances: Sequence[Utterance]) -> np.ndarray:
    """The mean over time of each clip's quantized features, [clips, dim]."""
    means = []
    for utterance in tqdm(utterances, unit=" files", disable=None):
        if utterance.label is None:
            utterance.clip()  # A bad row has a better message of its own.
            raise InputError(f"{utterance.id}: has no label; the manifest needs a column 'label'")
        means.append(codec.mean_features(codec.encode(utterance.clip())).numpy(force=True))
    return np.array(means, float)


def probe(codec: Codec, train: Sequence[Utterance], test: Sequence[Utterance]) -> Table:
    """Logistic regression on standardised features, fitted to convergence."""
    seen, unseen = _features(codec, train), _features(codec, test)
    labels, groups = [one.label for one in train], resampling_groups([x.speaker for x in test])
    regression = LogisticRegression(C=1 / (RIDGE * len(train)), max_iter=1000)
    classifiers = {
        codec.name: make_pipeline(StandardScaler(), regression),
        "the commonest label": DummyClassifier(),
    }
    rows = []
    for name, classifier in classifiers.items():
        right = classifier.fit(seen, labels).predict(unseen) == [one.label for one in test]
        rows.append((name, pooled([(100 * hit, 1) for hit in right], groups)))
    title = f"{len(set(labels))} classes, {len(train)} training and {len(test)} test clips"
    return Table(title, ["system", "accuracy %"], rows)
