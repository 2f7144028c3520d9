"""A Hub on loopback, which answers as the real one does, or with the faults of a test."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

FILE = re.compile(r"/((?:datasets/)?[^/]+/[^/]+)/resolve/([^/]+)/(.+)")
API = re.compile(r"/api/(?:models/|(?=datasets/))(.+?)/(revision|tree)/([^/]+)")
PAGE_SIZE = 4


def is_large(path):
    """Such files lie in Git LFS, on another server."""
    return path.endswith((".safetensors", ".jsonl"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag_of(path, content):
    return hashlib.sha256(content).hexdigest() if is_large(path) else git_hash(content)


@dataclass
class Seen:
    method: str
    path: str
    token: str | None
    range: str | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.url = urlsplit(self.path)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        self.seen = Seen(self.command, unquote(self.url.path), token, self.headers["Range"])
        self.server.seen.append(self.seen)
        with suppress(ConnectionError):
            self.server.answer(self)

    do_HEAD = do_GET

    def reply(self, status, headers=None, body=b"", sent=None):
        """Breaks off after `sent` bytes."""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])
        self.close_connection = sent is not None


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.seen = answer, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class FakeHub:
    def __init__(self):
        self.commits, self.refs = {}, {}
        # Repositories that need `token`, each with the error code for those who lack it.
        self.closed, self.token = {}, "hf_secret"
        # For a file's path, what goes wrong with its next downloads.
        self.faults = {}
        # The paths of the files whose contents were sent, once for each time.
        self.sent = []
        # A mirror that tells nothing but the status of what it lacks.
        self.is_terse = False
        self.ended = threading.Event()
        self.front, self.store = Server(self.answer), Server(self.answer_as_store)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.ended.set()
        with self.front, self.store:
            pass

    def publish(self, repository, files, revision="main"):
        """Returns the commit."""
        files = {
            path: one if isinstance(one, bytes) else one.encode() for path, one in files.items()
        }
        commit = git_hash(repr((repository, files)).encode())
        self.commits[repository, commit] = files
        self.refs.setdefault(repository, {})[revision] = commit
        return commit

    def answer(self, request):
        def fail(status, code, **more):
            request.reply(status, {} if self.is_terse else {"X-Error-Code": code} | more)

        if match := FILE.fullmatch(request.url.path):
            repository, revision, path = map(unquote, match.groups())
        elif match := API.fullmatch(request.url.path):
            repository, path, revision = map(unquote, match.groups())
        else:
            return request.reply(404)
        if request.seen.token not in (None, self.token):
            message = f"Invalid credentials in Authorization header: {request.seen.token}"
            return request.reply(401, {"X-Error-Message": message})
        if repository not in self.refs or (repository in self.closed and not request.seen.token):
            return fail(401, self.closed.get(repository, "RepoNotFound"))
        commit = self.refs[repository].get(revision, revision)
        if (files := self.commits.get((repository, commit))) is None:
            return fail(404, "RevisionNotFound")
        if match.re is API and path == "revision":
            return request.reply(200, body=json.dumps({"id": repository, "sha": commit}).encode())
        if match.re is API:
            return self.list_files(request, files)
        if path not in files:
            return fail(404, "EntryNotFound", **{"X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{etag_of(path, files[path])}"'}
        if is_large(path):
            place = f"{self.store.url}/{repository}/resolve/{commit}/{quote(path)}"
            headers |= {"X-Linked-Size": len(files[path]), "Location": place}
            return request.reply(302, headers)
        if not request.url.query:
            return request.reply(
                307, headers | {"Location": request.url.path + "?cached"}, b"moved"
            )
        return self.send_file(request, path, files[path], {"X-Repo-Commit": commit})

    def list_files(self, request, files):
        start = int(parse_qs(request.url.query).get("cursor", [0])[0])
        entries = [{"type": "directory", "path": "data", "oid": "0" * 40, "size": 0}]
        for path, content in sorted(files.items()):
            entry = {"type": "file", "path": path, "oid": git_hash(content), "size": len(content)}
            large = {"oid": etag_of(path, content), "size": len(content), "pointerSize": 130}
            entries.append(entry | ({"lfs": large} if is_large(path) else {}))
        end = start + PAGE_SIZE
        link = f'<{self.front.url}{request.url.path}?recursive=true&cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        request.reply(200, headers, json.dumps(entries[start:end]).encode())

    def answer_as_store(self, request):
        repository, commit, path = map(unquote, FILE.fullmatch(request.url.path).groups())
        self.send_file(request, path, self.commits[repository, commit][path], {})

    def send_file(self, request, path, content, headers):
        headers |= {"ETag": f'"{git_hash(content)}"'}
        if request.command == "HEAD":
            return request.reply(200, headers, content)
        self.sent.append(path)
        fault = self.faults[path].pop(0) if self.faults.get(path) else None
        if fault == "busy":
            return request.reply(503, {"Retry-After": 0}, b"an error page")
        if fault == "corrupt":
            content = content[:-1] + bytes([content[-1] ^ 1])
        start = int(re.sub(r"\D", "", request.seen.range or "0")) if fault != "no ranges" else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        half = (len(content) - start) // 2 if fault in ("cut", "hang") else None
        request.reply(206 if start else 200, headers, content[start:], half)
        if fault == "hang":
            self.ended.wait()
        return None
