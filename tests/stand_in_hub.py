"""As much of the Hugging Face Hub as its client needs to create, commit and download."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlparse

import yaml

API = re.compile(r"/api/(model|dataset)s/([^/]+/[^/]+)(?:/(\w+)/([^/]+))?")
FILE = re.compile(r"/(?:(dataset)s/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def sha(data):
    return hashlib.sha1(data).hexdigest()


def card_faults(card):
    """The values that the Hub would refuse for not being ids."""
    metadata = yaml.safe_load(card.split("---\n")[1])
    ids = [metadata.get("base_model", "none")]
    ids += [r["dataset"]["type"] for m in metadata.get("model-index", []) for r in m["results"]]
    return [one for one in ids if not re.fullmatch(r"([\w-]+/)?[\w.-]+", one, re.ASCII)]


class Replying(BaseHTTPRequestHandler):
    def reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


def handler(repos):
    """`repos` maps (kind, id) to {"private": bool, "commits": {sha: {path: bytes}}}."""

    def commit(repo, revision):
        commits = repos.get(repo, {}).get("commits", {})
        revision = next(reversed(commits), None) if revision in (None, "main") else revision
        return revision, commits.get(revision)

    class Hub(Replying):
        def do_GET(self):
            path = unquote(urlparse(self.path).path)
            if match := API.fullmatch(path):
                repo, action, wanted = match.group(1, 2), match[3], match[4]
            elif match := FILE.fullmatch(path):
                repo, action, wanted = (match[1] or "model", match[2]), "file", match[3]
            else:
                return self.reply({}, 404)
            revision, files = commit(repo, wanted)
            if files is None:
                code = "RevisionNotFound" if repo in repos else "RepoNotFound"
                return self.reply({}, 404, X_Error_Code=code)
            if action == "file":
                if (data := files.get(match[4])) is None:
                    return self.reply({}, 404, X_Error_Code="EntryNotFound")
                return self.reply(data, ETag=sha(data), X_Repo_Commit=revision)
            if action == "tree":
                rows = [{"path": p, "size": len(d), "oid": sha(d)} for p, d in files.items()]
                return self.reply([row | {"type": "file"} for row in rows])
            siblings = [{"rfilename": name} for name in files]
            private = repos[repo]["private"]
            self.reply({"id": repo[1], "sha": revision, "private": private, "siblings": siblings})

        do_HEAD = do_GET

        def do_PUT(self):
            """Changes visibility, but silently not for a repository that is named locked."""
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            kind, name = API.match(self.path).group(1, 2)
            if "locked" not in name:
                private = asked.get("private", asked.get("visibility") == "private")
                repos[kind, name]["private"] = private
            self.reply({})

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            path, host = urlparse(self.path).path, f"http://{self.headers['Host']}"
            if path == "/api/validate-yaml":
                errors = [{"message": one} for one in card_faults(json.loads(body)["content"])]
                return self.reply({"errors": errors}, 400 if errors else 200)
            if path == "/api/repos/create":
                asked = json.loads(body)
                repo = asked.get("type") or "model", f"{asked['organization']}/{asked['name']}"
                private = bool(asked.get("private")) or asked.get("visibility") == "private"
                status = 409 if repo in repos else 200
                repos.setdefault(repo, {"private": private, "commits": {sha(b""): {}}})
                prefix = "datasets/" if repo[0] == "dataset" else ""
                return self.reply({"url": f"{host}/{prefix}{repo[1]}"}, status)
            kind, name, action, _ = API.fullmatch(path).groups()
            if action == "preupload":
                mode = {"uploadMode": "regular", "shouldIgnore": False}
                return self.reply({"files": [file | mode for file in json.loads(body)["files"]]})
            files = dict(commit((kind, name), "main")[1])
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            repos[kind, name]["commits"][sha(body)] = files
            self.reply({"commitUrl": f"{host}/{name}/commit/{sha(body)}", "commitOid": sha(body)})

    return Hub


def client_environment(url, home):
    return {
        "HF_ENDPOINT": url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN": "stand-in",
        "HF_HUB_DISABLE_XET": "1",
    }
