"""Servers on the loopback: files over HTTPS, and as much of the hub's API as the trainer uses.

The hub is a stand-in. It answers as the source of huggingface_hub expects the real one to.
"""

import base64
import contextlib
import hashlib
import http.server
import json
import re
import ssl
import subprocess
import sys
import threading
import urllib.parse

COMMIT = "a" * 40


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, headers = self.server.answer(self.command, self.path, self.headers, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            for piece in self.server.pieces(self.path, content):
                self.wfile.write(piece)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(answer, certificate=None):
    """Yields the URL. With a path for a certificate, makes one there and serves HTTPS."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.pieces = answer, getattr(answer, "pieces", lambda _, content: [content])
        if certificate:
            request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
            files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", certificate, "-out", certificate]
            subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


class Repository:
    def __init__(self, files):
        self.commits, self.branches = {COMMIT: files}, {"main": COMMIT}

    def push(self, files, branch="main"):
        """Commit these files in place of all the branch's."""
        commit = self.branches[branch] = hashlib.sha1(repr((self.branches, files)).encode()).hexdigest()
        self.commits[commit] = files
        return commit

    def files(self, branch="main"):
        return self.commits[self.branches[branch]]


def _refusal(status, code=None):
    return status, {"error": code or "Refused"}, {"X-Error-Code": code} if code else {}


class Hub:
    """It has the dataset acme/rows and the model acme/base. A token named reader may not write."""

    def __init__(self, dataset_files, model_files=None):
        self.rows, self.base = Repository(dataset_files), Repository(model_files or {})
        self.repositories = {"datasets/acme/rows": self.rows, "models/acme/base": self.base}
        self.created, self.tokens, self.downloads = [], {}, []
        self.is_down_for_commits = lambda: False

    @property
    def uploaded(self):
        return self.repositories["models/acme/tuned"].files()

    def __call__(self, method, path, headers, body):
        self.tokens[method], path = headers.get("Authorization"), path.partition("?")[0]
        may_write, host = self.tokens[method] != "Bearer reader", f"http://{headers['Host']}"
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            self.created.append(wanted := json.loads(body))
            name = f"{wanted['organization']}/{wanted['name']}"
            if may_write:
                self.repositories.setdefault(f"models/{name}", Repository({}))
            return (200, {"url": f"{host}/{name}"}, {}) if may_write else _refusal(403)
        parts = re.fullmatch(r"/(?:api/)?(datasets/|models/)?(acme/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        kind, name, verb, revision, rest = (
            (urllib.parse.unquote(part or "") for part in parts.groups()) if parts else [""] * 5
        )
        if not (repository := self.repositories.get(f"{kind or 'models/'}{name}")):
            return _refusal(404, "RepoNotFound")
        if verb in ("auth-check", "branch", "preupload", "commit") and not may_write:
            return _refusal(403)
        if verb == "branch":
            repository.branches.setdefault(revision, repository.branches["main"])
        if verb in ("auth-check", "branch"):
            return 200, {}, {}
        if (commit := repository.branches.get(revision or "main", revision)) not in repository.commits:
            return _refusal(404, "RevisionNotFound")
        files = repository.commits[commit]
        if verb == "resolve":
            return self._file(method, files, commit, rest)
        if verb == "tree":
            tree = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
            found = [each for each in tree if each["path"].startswith(rest)]
            return (200, found, {}) if found or not rest else _refusal(404, "EntryNotFound")
        if verb == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [{"path": file["path"]} | modes for file in json.loads(body)["files"]]}, {}
        if verb == "commit":
            return self._commit(
                repository, revision, [json.loads(line) for line in body.splitlines()], f"{host}/{name}"
            )
        siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
        return 200, {"id": name, "sha": commit, "siblings": siblings}, {}

    def _file(self, method, files, commit, name):
        if name not in files:
            return 404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        self.downloads += [name] * (method == "GET")
        return 200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest(), "X-Repo-Commit": commit}

    def _commit(self, repository, branch, lines, url):
        if self.is_down_for_commits():
            return 503, {"error": "Service Unavailable"}, {}
        if lines[0]["value"].get("parentCommit") not in (None, repository.branches[branch]):
            return _refusal(412)
        files = dict(repository.files(branch))
        for line in lines[1:]:
            if line["key"] == "deletedFile":
                del files[line["value"]["path"]]
            else:
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        commit = repository.push(files, branch)
        return 200, {"commitUrl": f"{url}/commit/{commit}", "commitOid": commit}, {}


@contextlib.contextmanager
def as_the_hub(hub, monkeypatch, cache):
    """Serve a hub to this process, where the client has read its variables already, and to those that it starts."""
    from huggingface_hub import constants, hf_api

    with serving(hub) as url, monkeypatch.context() as patch:
        for name, value in {"HF_ENDPOINT": url, "HF_HOME": cache, "HF_HUB_DISABLE_XET": 1}.items():
            patch.setenv(name, str(value))
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            patch.delenv(name, raising=False)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(cache / "hub")}
        settings |= {"HF_TOKEN_PATH": str(cache / "token"), "HF_HUB_DISABLE_XET": True, "HF_HUB_OFFLINE": False}
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        patch.setattr(hf_api.api, "endpoint", url)
        if transformers := sys.modules.get("transformers.utils.hub"):
            patch.setattr(transformers, "_hf_api", None)  # it keeps a client, with the endpoint of its first use
        yield hub
