"""The two commands for a machine without a network, where importing PyAV fails."""

import sys
import tarfile

from support import QUICK_START, ROOT, TINY_LIVE, run

from dtm_zoo import load

OFFLINE = ROOT / "egs" / "offline"


def test_a_pack_trains_both_twins_for_the_same_steps(tmp_path, librispeech):
    python = "{}.{}".format(*sys.version_info)
    sets = ["--data", librispeech / "dev", "--valid", librispeech / "test", "--python", python]
    pack = [sys.executable, OFFLINE / "pack.py", tmp_path / "pack", *sets, "--megabytes", 48]
    run(*pack)
    assert sum(path.stat().st_size for path in (tmp_path / "pack").rglob("*")) < 48e6
    assert "not empty" in run(*pack, status=1).stderr

    site = tmp_path / "exp" / "offline" / "site"
    site.mkdir(parents=True)
    # Not stubs that raise: transformers would find them, and take them for installed.
    absent = dict.fromkeys(["av", "soxr", "librosa", "datasets", "pesq"])
    quick = (QUICK_START / "sitecustomize.py").read_text()
    (site / "sitecustomize.py").write_text(f"{quick}import sys; sys.modules.update({absent})")
    tiny = " ".join([*TINY_LIVE, "train.batch_size=1", "train.crop_seconds=1"])
    options = ["--minutes", 1, "--trial_steps", 2, "--nj", 0, "--train_args", tiny]
    assert "run stage 4" in run(OFFLINE / "run.sh", "--stage", 5, cwd=tmp_path, status=1).stdout
    run(OFFLINE / "run.sh", "--stage", 4, *options, cwd=tmp_path)
    steps = set()
    # The tiny encoder's one layer looks two frames ahead, and not five.
    for name, latency in {"vfr-ple-live": 0.2, "ffr-live": 0.14}.items():
        with tarfile.open(tmp_path / "results" / f"{name}.tar") as tar:
            tar.extractall(tmp_path / name, filter="data")
        codec = load(tmp_path / name)
        assert (codec.name, codec.latency) == (name, latency)
        assert all(one["teacher"] for one in codec.history)
        steps.add(tuple(one["steps"] for one in codec.history))
    assert len(steps) == 1
