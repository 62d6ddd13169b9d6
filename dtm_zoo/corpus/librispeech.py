"""Stage 1: fetch LibriSpeech from OpenSLR, or find it, and write manifests."""

import hashlib
import http.client
import logging
import shutil
import tarfile
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.manifests import write_manifest
from dtm_zoo.corpus.sources import read_source

OPENSLR = "https://www.openslr.org/resources/12"
ATTEMPTS, TIMEOUT_SECONDS = 5, 60
log = logging.getLogger(__name__)


def _continue_download(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        have = have if response.status == 206 else 0
        total = response.length and have + response.length
        with (
            partial.open("ab" if have else "wb") as file,
            tqdm(desc=partial.stem, initial=have, total=total, unit="B", unit_scale=True) as bar,
        ):
            while block := response.read(1 << 20):
                bar.update(file.write(block))
        if response.length:
            raise ConnectionError("the connection closed early")


def download(url: str, md5: str, archive: Path) -> None:
    """Resumes a partial download, and keeps the file only if its checksum is right."""
    partial = archive.with_name(archive.name + ".partial")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _continue_download(url, partial)
            break
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as e:
            if getattr(e, "code", None) == 416:  # Nothing is left to fetch.
                break
            if attempt == ATTEMPTS:
                raise InputError(f"{url}: {e}; run stage 1 again to resume") from None
    with partial.open("rb") as file:
        found = hashlib.file_digest(file, "md5").hexdigest()
    if found != md5:
        partial.unlink()
        raise InputError(f"{url}: the checksum is {found}, not {md5}; run stage 1 again")
    partial.replace(archive)


def _checksums(mirror: str) -> dict[str, str]:
    try:
        with urllib.request.urlopen(f"{mirror}/md5sum.txt", timeout=TIMEOUT_SECONDS) as response:
            words = response.read().decode().split()
    except OSError as error:
        raise InputError(
            f"{mirror}: {error}; pass --datadir if you have LibriSpeech, or another --mirror"
        ) from None
    return dict(zip(words[1::2], words[::2], strict=False))


def fetch_set(name: str, downloads: Path, mirror: str) -> Path:
    """The folder of one set. It appears only once it is unpacked whole."""
    folder, archive = downloads / "LibriSpeech" / name, downloads / f"{name}.tar.gz"
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not archive.is_file():
        checksums = _checksums(mirror)
        if archive.name not in checksums:
            raise InputError(f"{mirror}: has no set '{name}'; pass --datadir for a local one")
        download(f"{mirror}/{archive.name}", checksums[archive.name], archive)
    scratch = downloads / f".{name}.unpacking"
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{archive}: cannot be unpacked ({error}); delete it") from None
    (scratch / "LibriSpeech" / name).rename(folder)
    shutil.rmtree(scratch)
    archive.unlink()
    return folder


def find_set(name: str, datadir: Path) -> Path:
    for folder in (datadir / name, datadir / "LibriSpeech" / name):
        if folder.is_dir():
            return folder
    present = sorted(path.name for path in datadir.iterdir() if path.is_dir())
    raise InputError(f"{datadir}: has no set '{name}', only: {', '.join(present) or 'nothing'}")


def prepare(
    sets: Sequence[str], out: Path, datadir: Path | None, downloads: Path, mirror: str = OPENSLR
) -> None:
    """Write `out/<set>.jsonl` for each set."""
    for name in dict.fromkeys(sets):
        folder = find_set(name, datadir) if datadir else fetch_set(name, downloads, mirror)
        count = write_manifest(out / f"{name}.jsonl", read_source(folder))
        log.info("%s: %d utterances", name, count)
