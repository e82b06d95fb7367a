"""A stand-in for Google Cloud Storage's XML API, with the requests that obstore makes.

obstore's Rust core tests itself against a fork of fake-gcs-server, which no package offers. The XML API is also
Google's S3 mode, so this serves S3 clients too.
"""

import contextlib
import email.utils
import hashlib
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

BUCKET = "bucket"
_PAGE = 3  # so that every listing of a checkpoint has several pages
_NO_KEY = 404, "NoSuchKey"


class XmlApi(ThreadingHTTPServer):
    """`objects` holds the bucket. `before(request)` may hold a request, or answer it with a status and a code."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _XmlRequest)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.lock = {}, {}, threading.Lock()
        self.before = lambda request: None

    def handle_error(self, *_):
        """Say nothing when a client has been killed."""


@contextlib.contextmanager
def server(tls=None):
    with XmlApi() as api:
        if tls:
            api.socket, api.url = tls.wrap_socket(api.socket, server_side=True), api.url.replace("http", "https")
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()


def _etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


def _xml(name, *parts, **fields):
    inner = "".join(f"<{field}>{escape(str(value))}</{field}>" for field, value in fields.items())
    return f"<{name}>{inner}{''.join(parts)}</{name}>"


class _XmlRequest(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        self.bucket, _, self.key = unquote(url.path)[1:].partition("/")
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(self.body) < size:
            return
        if not (answer := self.server.before(self)):
            with self.server.lock:
                answer = self.route() if self.bucket == BUCKET else (404, "NoSuchBucket")
        status, body, headers = (*answer, {})[:3]
        body = _xml("Error", Code=body) if status >= 300 and isinstance(body, str) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def route(self):
        if "uploads" in self.query or "uploadId" in self.query:
            return self.in_parts()
        if not self.key:
            return self.listing() if self.command == "GET" else (400, "NotImplemented")
        objects = self.server.objects
        if self.command == "PUT":
            if self.key in objects and self.headers.get("x-goog-if-generation-match") == "0":
                return 412, "PreconditionFailed"
            objects[self.key] = self.body
            return 200, "", {"ETag": _etag(self.body)}
        if self.key not in objects:
            return _NO_KEY
        if self.command == "DELETE":
            del objects[self.key]
            return 204, ""
        content = objects[self.key]
        headers = {"ETag": _etag(content), "Last-Modified": email.utils.formatdate(0, usegmt=True)}
        if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            return 412, "PreconditionFailed"
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2]), len(content) - 1)
            return 206, content[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
        return 200, content, headers

    def in_parts(self):
        uploads = self.server.uploads
        if "uploads" in self.query:
            uploads[upload := uuid.uuid4().hex] = {}
            return 200, _xml("InitiateMultipartUploadResult", UploadId=upload)
        if self.command == "PUT":
            uploads[self.query["uploadId"]][self.query["partNumber"]] = self.body
            return 200, "", {"ETag": _etag(self.body)}
        parts = uploads.pop(self.query["uploadId"])
        if self.command == "DELETE":
            return 204, ""
        chosen = [parts[number] for number in re.findall(r"<PartNumber>(\d+)", self.body.decode())]
        if any(len(part) < 5 * 2**20 for part in chosen[:-1]):
            return 400, "EntityTooSmall"
        self.server.objects[self.key] = content = b"".join(chosen)
        return 200, _xml("CompleteMultipartUploadResult", ETag=_etag(content))

    def listing(self):
        prefix, objects, entries = self.query.get("prefix", ""), self.server.objects, {}
        for key in (key for key in objects if key.startswith(prefix)):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and self.query.get("delimiter"):
                entries[f"{prefix}{folder}/"] = _xml("CommonPrefixes", Prefix=f"{prefix}{folder}/")
            else:
                facts = {"Size": len(objects[key]), "ETag": _etag(objects[key]), "LastModified": "1970-01-01T00:00:00Z"}
                entries[key] = _xml("Contents", Key=key, **facts)
        names = sorted(name for name in entries if name > self.query.get("continuation-token", ""))
        more = {"IsTruncated": "true", "NextContinuationToken": names[_PAGE - 1]} if names[_PAGE:] else {}
        return 200, _xml("ListBucketResult", *(entries[name] for name in names[:_PAGE]), **more)

    def log_message(self, *_):
        pass
