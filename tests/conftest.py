import os
import shutil

# Nothing in the tests may report home.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")
# The Hub's client overflows on a timeout of over 24 days, which some set to mean "never".
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

import numpy as np
import pytest
import tiny_models
import torch
from hypothesis import settings
from support import RATE, SAMPLES, cli
from training_support import with_own_training_set

from dtm_zoo import DTMCodec
from dtm_zoo.audio import read_audio
from dtm_zoo.corpus import read_source

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_dataset_cache(tmp_path_factory):
    import datasets

    datasets.config.HF_DATASETS_CACHE = tmp_path_factory.mktemp("datasets")
    os.environ["HF_DATASETS_CACHE"] = str(datasets.config.HF_DATASETS_CACHE)


@pytest.fixture(scope="session")
def codec():
    return DTMCodec.from_pretrained("vfr-ple-small")


@pytest.fixture(scope="session")
def fixed_codec():
    torch.manual_seed(0)
    return DTMCodec.from_recipe("debug+ffr", ["model.quantizer.bits=8"]).eval()


@pytest.fixture(scope="session")
def samples():
    return list(read_source(SAMPLES / "samples.tsv"))


@pytest.fixture(scope="session")
def speech():
    """Three seconds."""
    return read_audio(SAMPLES / "austen-0880.flac", RATE)


@pytest.fixture(scope="session")
def long_speech(samples):
    """25 seconds, with two seconds of digital silence inside."""
    waves = [sample.read(RATE) for sample in samples]
    return np.concatenate([*waves[:2], np.zeros(2 * RATE, np.float32), *waves[2:]])


@pytest.fixture(scope="session")
def librispeech(tmp_path_factory, samples):
    """The sample speech in LibriSpeech's layout, under a path with a space."""
    root = tmp_path_factory.mktemp("my corpus") / "LibriSpeech"
    for name, speaker, chosen in [
        ("train", "19", samples),
        ("dev", "84", samples[1:4]),
        ("test", "61", samples[3:]),
    ]:
        folder = root / name / speaker / "7"
        folder.mkdir(parents=True)
        lines = []
        for index, sample in enumerate(chosen):
            shutil.copy(sample.clip().source, folder / f"{speaker}-7-{index:04d}.flac")
            lines.append(f"{speaker}-7-{index:04d} {sample.text.upper()}\n")
        (folder / f"{speaker}-7.trans.txt").write_text("".join(lines[:4]))
    return root


@pytest.fixture(scope="session")
def cache(tmp_path_factory, librispeech):
    folder = tmp_path_factory.mktemp("data") / "train.cache"
    cli("cache", with_own_training_set(librispeech, folder.with_name("tree")) / "train", folder)
    return folder


@pytest.fixture(scope="session")
def tiny_mimi(tmp_path_factory):
    return tiny_models.mimi(tmp_path_factory.mktemp("tiny-mimi"))


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    return tiny_models.qwen(tmp_path_factory.mktemp("tiny-qwen"))


@pytest.fixture(scope="session")
def job(cache, librispeech):
    def arguments(expdir, *more, recipe="debug"):
        data = ["--data", cache, "--valid", librispeech / "dev", "--cpu"]
        return ["train", recipe, *data, "--expdir", expdir, *more]

    return arguments
