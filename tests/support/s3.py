"""An imitation of as much of S3 as shipping uses, with a key that perhaps may not make buckets."""
import contextlib
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def key(self):
        return unquote(urlsplit(self.path).path).strip("/")

    def answer(self, status, body=b"", of=b""):
        """`of` is the object that the answer describes."""
        self.send_response(status)
        self.send_header("Content-Length", len(of if self.command == "HEAD" else body))
        self.send_header("ETag", f'"{hashlib.md5(of).hexdigest()}"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())

    def do_HEAD(self):
        found = self.server.objects.get(self.key())
        self.answer(404 if found is None else 200, of=found or b"")

    def do_PUT(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket, _, name = self.key().partition("/")
        if not name:
            self.server.creations += 1
            if not self.server.may_create:
                return self.refuse(403, "AccessDenied")
            self.server.buckets.add(bucket)
            return self.answer(200)
        if bucket not in self.server.buckets:
            return self.refuse(404, "NoSuchBucket")
        source = unquote(self.headers.get("X-Amz-Copy-Source", "")).lstrip("/")
        data = self.server.objects[self.key()] = self.server.objects[source] if source else data
        self.answer(200, b"<CopyObjectResult></CopyObjectResult>" if source else b"", of=data)

    def do_DELETE(self):
        self.server.objects.pop(self.key(), None)
        self.answer(204)


class S3(ThreadingHTTPServer):
    def __init__(self, buckets, may_create):
        super().__init__(("127.0.0.1", 0), Handler)
        self.buckets, self.may_create = buckets, may_create
        self.objects = {}  # by "BUCKET/NAME"
        self.creations = 0  # of buckets, whether allowed or not

    def rclone_section(self, name):
        return (f"[{name}]\ntype = s3\nprovider = Other\nregion = us-east-1\n"
                f"endpoint = http://127.0.0.1:{self.server_port}\n"
                "access_key_id = test\nsecret_access_key = test\n")


@contextlib.contextmanager
def serving_s3(buckets, may_create):
    with S3(buckets, may_create) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
