"""A linear probe on a codec's frozen quantized features, as in the ARCH benchmark."""

import logging
from collections.abc import Sequence

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.corpus import Utterance
from dtm_zoo.report.bootstrap import pooled, resampling_groups
from dtm_zoo.report.tables import Table

RIDGE = 1e-2
log = logging.getLogger(__name__)


def _features(codec: Codec, utterances: Sequence[Utterance]) -> tuple[list[Utterance], np.ndarray]:
    """The usable clips, and the mean over time of their quantized features, [clips, dim]."""
    usable, means, faults = [], [], []
    for utterance in tqdm(utterances, unit=" files", disable=None):
        try:
            clip = utterance.clip()
            if utterance.label is None:
                raise InputError(f"{utterance.id}: has no label; add a column 'label'")
            means.append(codec.mean_features(codec.encode(clip)).numpy(force=True))
            usable.append(utterance)
        except InputError as error:
            faults.append(error)
    if not usable:
        raise faults[0]
    for fault in faults:
        log.warning("skipped %s", fault)
    return usable, np.array(means, float)


def probe(codec: Codec, train: Sequence[Utterance], test: Sequence[Utterance]) -> tuple[Table, int]:
    """The accuracy of logistic regression, and how many bad clips were left out."""
    listed = len(train) + len(test)
    (train, seen), (test, unseen) = _features(codec, train), _features(codec, test)
    trained_on = {digest(one.read(codec.sample_rate).tobytes()) for one in train}
    for one in test:
        if (wave := one.read(codec.sample_rate)).any() and digest(wave.tobytes()) in trained_on:
            raise InputError(f"{one.id}: this test clip is among the training clips too")
    labels, groups = [one.label for one in train], resampling_groups([x.speaker for x in test])
    if len(set(labels)) < 2:
        raise InputError(f"every training clip has the label '{labels[0]}'; two are needed")
    regression = LogisticRegression(alpha=RIDGE * len(train), max_iter=1000)
    classifiers = {
        codec.name: make_pipeline(StandardScaler(), regression),
        "the commonest label": DummyClassifier(),
    }
    rows = []
    for name, classifier in classifiers.items():
        right = classifier.fit(seen, labels).predict(unseen) == [one.label for one in test]
        rows.append((name, pooled([(100 * hit, 1) for hit in right], groups)))
    title = f"{len(set(labels))} classes, {len(train)} training and {len(test)} test clips"
    return Table(title, ["system", "accuracy %"], rows), listed - len(train) - len(test)
