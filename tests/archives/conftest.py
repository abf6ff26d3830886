import hashlib
import io
import json
import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import polars as pl
import pytest
from astropy.io import fits

from skysift.archives.schema import ROUTES, list_builtin_archives

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))

TAP_URL, S3_URL = "http://127.0.0.1:8571/tap", "http://127.0.0.1:8572"


def build_votable(rows, status="OK"):
    """Built without Astropy, so that the reader is tested against an independent writer."""
    datatypes = {pl.Float32: '"float"', pl.Float64: '"double"', pl.String: '"char" arraysize="*"'}
    datatypes |= dict.fromkeys((pl.Int16, pl.Int32, pl.Int64, pl.UInt32), '"long"')
    fields = "".join(
        f'<FIELD name="{name.lower()}" datatype={datatypes[dtype.base_type()]}/>' for name, dtype in rows.schema.items()
    )
    cells = "".join(
        "<TR>" + "".join(f"<TD>{'' if value is None else value}</TD>" for value in row) + "</TR>"
        for row in rows.iter_rows()
    )
    return (
        '<?xml version="1.0"?><VOTABLE version="1.4" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">'
        f'<RESOURCE type="results"><INFO name="QUERY_STATUS" value="OK"/><TABLE>{fields}<DATA><TABLEDATA>'
        f'{cells}</TABLEDATA></DATA></TABLE><INFO name="QUERY_STATUS" value="{status}"/></RESOURCE></VOTABLE>'
    ).encode()


def build_error_votable(message):
    return (
        '<?xml version="1.0"?><VOTABLE version="1.4" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">'
        f'<RESOURCE type="results"><INFO name="QUERY_STATUS" value="ERROR">{message}</INFO></RESOURCE></VOTABLE>'
    ).encode()


class MockArchiveServer(ThreadingHTTPServer):
    """Answers TAP queries on `rows` and serves `files`, and logs each query or path in `requests`.

    `inject_fault` receives the query or path, and returns None or a replacement (status, body, headers).
    An asynchronous job is in `jobs` until it is deleted, and reports `job_phase` and `job_error`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rows, self.files, self.requests = pl.DataFrame(), {}, []
        self.inject_fault = lambda request: None
        self.max_rows, self.reports_overflow = 10**9, True
        self.shutdown_event = threading.Event()
        self.build_votable, self.build_error_votable = build_votable, build_error_votable
        self.jobs, self.job_phase, self.job_error = {}, "COMPLETED", ""

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            raise

    def execute_query(self, query, maxrec):
        query = re.sub(r"CONTAINS\(.*?\)\) = 1", "1 = 1", re.sub(r"FROM \S+", "FROM self", query))
        try:
            rows, limit = self.rows.sql(query).reverse(), min(maxrec, self.max_rows)
        except pl.exceptions.ColumnNotFoundError as error:
            return build_error_votable(str(error))
        return build_votable(rows.head(limit), "OVERFLOW" if rows.height > limit and self.reports_overflow else "OK")

    def build_job_document(self, path):
        error = f"<errorSummary type='fatal'><message>{self.job_error}</message></errorSummary>"
        return (
            '<job xmlns="http://www.ivoa.net/xml/UWS/v1.0" xmlns:xlink="http://www.w3.org/1999/xlink" version="1.1">'
            f"<jobId>{path[7:]}</jobId><phase>{self.job_phase}</phase>"
            f'<results><result id="result" xlink:href="{self.url}{path}/results/result"/></results>'
            f"{error if self.job_error else ''}</job>"
        ).encode()

    def add_dust_maps(self):
        """Serve small maps in SFD's projection, and a Dataverse file list for them."""
        entries = []
        for quantity, value in (("dust", 0.03), ("i100", 1.5)):
            for pole, sign in (("ngp", 1), ("sgp", -1)):
                cards = {"LAM_NSGP": sign, "LAM_SCAL": 32, "CRPIX1": 32.5, "CRPIX2": 32.5}
                image = fits.PrimaryHDU(np.full((64, 64), value, np.float32), fits.Header(cards))
                image.writeto(content := io.BytesIO())
                name, file_id, content = f"SFD_{quantity}_4096_{pole}.fits", len(entries), content.getvalue()
                self.files |= {f"/api/access/datafile/{file_id}": content, f"/mirror/{name}": content}
                entries.append({"filename": name, "id": file_id, "md5": hashlib.md5(content).hexdigest()})
        listing = {"data": {"latestVersion": {"files": [{"dataFile": entry} for entry in entries]}}}
        path = "/api/datasets/:persistentId?persistentId=doi%3A10.7910%2FDVN%2FEWCNL5"
        self.files[path] = json.dumps(listing).encode()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if self.path.endswith("/phase"):
            return self.handle_request(self.path, lambda: (303, b"", {"Location": self.path.removesuffix("/phase")}))
        query, maxrec = form["QUERY"][0], int(form["MAXREC"][0])

        def create_job():
            path = f"/async/{len(self.server.requests)}"
            self.server.jobs[path] = query
            self.server.files[path] = self.server.build_job_document(path)
            self.server.files[f"{path}/results/result"] = self.server.execute_query(query, maxrec)
            return 303, b"", {"Location": path}

        if self.path == "/async":
            return self.handle_request(self.path, create_job)
        return self.handle_request(query, lambda: (200, self.server.execute_query(query, maxrec), {}))

    def do_DELETE(self):
        del self.server.jobs[self.path]
        self.handle_request(f"DELETE {self.path}", lambda: (303, b"", {"Location": "/async"}))

    def do_GET(self):
        def read_file():
            if (content := self.server.files.get(self.path.partition("?WAIT=")[0])) is None:
                return 404, b"", {}
            if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                headers = {"Content-Range": f"bytes {byte_range[1]}-{byte_range[2]}/{len(content)}"}
                return 206, content[int(byte_range[1]) : int(byte_range[2]) + 1], headers
            return 200, content, {}

        self.handle_request(self.path, read_file)

    do_HEAD = do_GET

    def handle_request(self, request, build_response):
        self.server.requests.append(request)
        status, body, headers = self.server.inject_fault(request) or build_response()
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def mock_server(monkeypatch):
    """Every endpoint points at this server, and resolving any host but 127.0.0.1 fails the test."""
    server, original_getaddrinfo, blocked_hosts = MockArchiveServer(), socket.getaddrinfo, []

    def resolve_loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", None):
            blocked_hosts.append(host)
            raise OSError(f"a test tried to resolve {host}")
        return original_getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    for archive in list_builtin_archives():
        for route in ROUTES:
            monkeypatch.setenv(f"SKYSIFT_{archive}_{route}".upper(), server.url)
    monkeypatch.setenv("SKYSIFT_S3_ENDPOINT", server.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown_event.set()
    server.shutdown()
    server.server_close()
    assert not blocked_hosts


@pytest.fixture
def archive_servers(mock_server, monkeypatch):
    """Points TAP at DaCHS and S3 at moto. The Parquet copies keep their default s3:// URLs."""
    for port in (8571, 8572):
        try:
            socket.create_connection(("127.0.0.1", port), 5).close()
        except OSError:
            pytest.fail("The archive servers are not running: scripts/test_servers.sh start")
    monkeypatch.setenv("SKYSIFT_S3_ENDPOINT", S3_URL)
    for archive in list_builtin_archives():
        monkeypatch.setenv(f"SKYSIFT_{archive}_TAP".upper(), TAP_URL)
        monkeypatch.delenv(f"SKYSIFT_{archive}_PARQUET".upper())
    mock_server.add_dust_maps()
