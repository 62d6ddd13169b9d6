"""Small corpora as their own libraries write them, and servers on loopback that hold them."""

import contextlib
import hashlib
import json
import os
import re
from unittest import mock
from urllib.parse import parse_qs, unquote, urlparse

import pyarrow as pa
import pyarrow.parquet as pq
from stand_in_hub import Replying
from support import RATE, SAMPLES

from dtm_zoo.audio import encode_audio, read_audio

SPEECH = read_audio(SAMPLES / "austen-0870.flac", RATE)


def piece(index, samples=1600):
    """A short stretch of speech; each index gives another."""
    return SPEECH[8000 + 97 * index :][:samples]


def flac(index, samples=1600):
    return encode_audio(piece(index, samples), RATE, "flac")


def write_tar(path, samples):
    import webdataset

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, webdataset.TarWriter(file, compress=False) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def write_parquet(path, rows, schema=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, schema), path)
    return path


def stored_rows(folder, split="train"):
    """A token dataset as any reader of Parquet sees it, by id, without its empty cells."""
    paths = sorted(folder.glob(f"data/{split}/*.parquet"))
    rows = [row for path in paths for row in pq.read_table(path).to_pylist()]
    rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
    return sorted(rows, key=lambda row: row["id"])


@contextlib.contextmanager
def s3_server():
    """Yields the file system of an S3 server with the bucket `corpora`."""
    import s3fs
    from moto.server import ThreadedMotoServer

    # The client may ask no other host: neither for the machine's role, nor through a proxy.
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "stand-in",
        "AWS_SECRET_ACCESS_KEY": "stand-in",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    others = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    with mock.patch.dict(os.environ, others | settings, clear=True):
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
            s3fs.S3FileSystem.clear_instance_cache()
            files = s3fs.S3FileSystem(use_listings_cache=False)
            files.mkdir("corpora")
            yield files
        finally:
            server.stop()


def dataset_hub(root):
    """A read-only Hub that serves the folders `root/org/name` as datasets, file by file."""
    commit = "c" * 40

    def entry(repo, path):
        data = path.read_bytes() if path.is_file() else b""
        kind = "file" if path.is_file() else "directory"
        name, oid = path.relative_to(repo).as_posix(), hashlib.sha1(data).hexdigest()
        return {"path": name, "type": kind, "size": len(data), "oid": oid}

    class Hub(Replying):
        def do_GET(self):
            url = urlparse(self.path)
            route = r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?"
            match = re.fullmatch(route, unquote(url.path))
            if not match or not (repo := root / match[1]).is_dir():
                return self.reply({}, 404, X_Error_Code="RepoNotFound")
            action, path = match[2], repo / (match[3] or "")
            if not path.exists():
                return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
            if action == "resolve":
                data, tag = path.read_bytes(), entry(repo, path)["oid"]
                if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
                    data = data[int(part[1]) : int(part[2] or len(data)) + 1]
                return self.reply(data, 206 if part else 200, ETag=tag, X_Repo_Commit=commit)
            if action == "tree":
                found = path.rglob("*") if "recursive=true" in url.query.lower() else path.glob("*")
                return self.reply([entry(repo, one) for one in sorted(found)])
            if action == "paths-info":
                body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                names = json.loads(body)["paths"] if body[0] == "{" else parse_qs(body)["paths"]
                return self.reply([entry(repo, repo / n) for n in names if (repo / n).exists()])
            files = [entry(repo, one)["path"] for one in repo.rglob("*") if one.is_file()]
            siblings = [{"rfilename": name} for name in files]
            self.reply({"id": match[1], "sha": commit, "private": False, "siblings": siblings})

        do_HEAD = do_POST = do_GET

    return Hub
