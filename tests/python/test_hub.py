"""Downloads from a mock hub on 127.0.0.1, and the cache shared with huggingface_hub."""

import hashlib
import os
import random
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

MODEL = "owner/net.v1"
FILE = f"/{MODEL}/resolve/main/model.safetensors"
BODY = random.Random(0).randbytes(1_500_000)
SHA256 = hashlib.sha256(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """The hub, which redirects to `server.files`; without that, a mirror."""

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.headers["Authorization"]))
        facts = {"X-Repo-Commit": server.commit}
        if server.fault == "silent":
            server.released.wait(60)
        elif self.path == FILE.replace("owner", "former"):
            self.answer(307, {"Location": FILE})
        elif self.path == "/blob":
            self.send_file({"ETag": f'"{"e" * 64}"'})
        elif self.path != FILE or server.code:
            self.answer(server.code or 404, {})
        elif server.files:
            facts |= {"X-Linked-Etag": f'"{SHA256}"', "X-Linked-Size": len(BODY)}
            self.answer(302, facts | {"Location": server.files.url + "/blob"})
        else:
            self.send_file(facts | {"ETag": f'W/"{SHA256}"'} if self.command == "HEAD" else {})

    do_HEAD = do_GET

    def answer(self, code, headers):
        self.send_response(code)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, headers):
        body, fault = self.server.body, self.server.fault
        self.answer(200, headers | {"Content-Length": len(body)})
        if self.command == "HEAD":
            return
        self.wfile.write(body[: len(body) // 2])
        if self.server.barrier:
            self.server.barrier.wait(60)
        if fault == "stall":
            self.server.released.wait(60)
        if not fault:
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    files = fault = code = barrier = None
    commit = "c" * 40
    body = BODY

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *exception):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose here."""


@pytest.fixture
def hub():
    with Server() as server, Server() as server.files:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "huggingface" / "hub"


@pytest.fixture
def fetch(tool, hub, tmp_path):
    """Runs with none of the user's hub or proxy settings."""
    base = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    base |= {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url + "/"}

    def run(model=MODEL, *arguments, status=0, **settings):
        return tool("hub_fetch")(model, *arguments, status=status, env=base | settings, timeout=50)

    return run


def path_of(result):
    return Path(result.stdout.rstrip("\n"))


def files_in(folder):
    return [path for path in folder.rglob("*") if not path.is_dir()]


def impatience(cause):
    """A short timeout only where one is expected, so that a busy machine fails no other case."""
    return {"HF_HUB_DOWNLOAD_TIMEOUT": "2"} if "no answer" in cause else {}


def assert_advice(result, url, cause):
    assert cause in result.stderr
    assert f"fetch {url}{FILE} and pass the file with --weights" in result.stderr


@pytest.mark.parametrize("mirror", [False, True])
def test_download_is_cached_for_both_clients(fetch, hub, cache, mirror):
    if mirror:
        hub.files = None
    result = fetch()
    path = path_of(result)
    assert path.read_bytes() == BODY
    assert os.readlink(path) == f"../../blobs/{SHA256}"
    progress = result.stderr.splitlines()
    assert progress[0] == f"progress 0 {len(BODY)}"
    assert progress[-1] == f"progress {len(BODY)} {len(BODY)}"

    hub.requests.clear()
    assert path_of(fetch()) == path_of(fetch(HF_HUB_OFFLINE="1")) == path
    assert hub.requests == []
    theirs = hf_hub_download(MODEL, "model.safetensors", cache_dir=cache, local_files_only=True)
    assert Path(theirs) == path
    scan = scan_cache_dir(cache)
    assert (scan.size_on_disk, list(scan.warnings)) == (len(BODY), [])


def test_their_download_is_used(fetch, hub, cache):
    hub.files = None
    theirs = hf_hub_download(
        MODEL, "model.safetensors", cache_dir=cache, endpoint=hub.url, token=False
    )
    assert path_of(fetch(HF_HUB_OFFLINE="1")) == Path(theirs)


def test_cache_variables_in_order(fetch, tmp_path):
    settings = {}
    for name, suffix in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HF_HUB_CACHE", ""),
    ]:
        settings[name] = f"~/{name}"
        assert path_of(fetch(**settings)).parents[3] == tmp_path / name / suffix


def test_a_new_commit_reuses_the_blob_and_a_lost_blob_returns(fetch, hub):
    folder = path_of(fetch()).parents[2]
    hub.commit = "d" * 40
    (folder / "refs" / "main").write_text(hub.commit)
    hub.files.requests.clear()
    assert path_of(fetch()).parent.name == hub.commit
    assert hub.files.requests == []

    (folder / "blobs" / SHA256).unlink()
    assert path_of(fetch()).read_bytes() == BODY


def test_the_token_stays_with_the_hub(fetch, hub):
    assert path_of(fetch("former/net.v1", HF_TOKEN="secret\n")).read_bytes() == BODY
    assert {token for _, token in hub.requests} == {"Bearer secret"}
    assert hub.files.requests == [("GET", None)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"body": BODY[::-1]}, "its SHA-256 is"),
        ({"body": BODY[:-1]}, "has 1499999 of 1500000 bytes"),
        ({"body": b""}, "has 0 of 1500000 bytes"),
        ({"body": BODY + b"x"}, "more than the 1500000 bytes"),
        ({"fault": "hang up"}, "broke off after 750 kB"),
        ({"fault": "stall"}, "broke off after 750 kB (no answer for 2s)"),
    ],
)
def test_a_bad_transfer_leaves_nothing(fetch, hub, cache, change, cause):
    vars(hub.files).update(change)
    assert_advice(fetch(status=1, **impatience(cause)), hub.url, cause)
    assert files_in(cache) == []


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"code": 404}, 2, "not found (HTTP 404)"),
        ({"code": 401}, 2, "HF_TOKEN"),
        ({"code": 503}, 1, "HTTP 503"),
        ({"code": 200}, 1, "no commit and SHA-256"),
        ({"commit": "../" + "c" * 37}, 1, "no commit and SHA-256"),
        ({"fault": "silent"}, 2, "cannot be reached (no answer for 2s)"),
    ],
)
def test_a_bad_answer_says_what_to_fetch(fetch, hub, cache, change, status, cause):
    vars(hub).update(change)
    assert_advice(fetch(status=status, **impatience(cause)), hub.url, cause)
    assert not cache.exists()


def test_offline_says_what_to_fetch(fetch, hub):
    assert_advice(fetch(status=2, HF_HUB_OFFLINE="True"), hub.url, "HF_HUB_OFFLINE")
    assert hub.requests == []
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert_advice(fetch(status=2, HF_ENDPOINT=url), url, "cannot be reached")


def test_certificates_are_checked(fetch, tmp_path):
    pem, key = tmp_path / "server.pem", tmp_path / "server.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mock"
    extra = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", key]
    subprocess.run(command.split() + extra, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    with Server(tls) as secure:
        assert "certificate" in fetch(status=2, HF_ENDPOINT=secure.url).stderr
        for name in ["CURL_CA_BUNDLE", "SSL_CERT_FILE"]:
            result = fetch(HF_ENDPOINT=secure.url, HF_HOME=f"~/{name}", **{name: str(pem)})
            assert path_of(result).read_bytes() == BODY


def test_stopping_leaves_nothing(fetch, hub, cache):
    hub.files.fault = "stall"
    fetch(MODEL, "stop", status=3)
    assert files_in(cache) == []


def test_processes_download_at_once(fetch, hub, cache):
    hub.files.barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(lambda _: path_of(fetch()), range(3)))
    assert path.read_bytes() == BODY
    assert sorted(file.name for file in files_in(cache)) == sorted([SHA256, "main", path.name])


def test_bad_names_reach_no_server(fetch, hub):
    for name in [
        "",
        "net",
        "a/",
        "/b",
        "a/b/c",
        "../b",
        "a/b..c",
        "a--b/c",
        "a/b?c",
        "a/é",
        "a/" + "b" * 97,
    ]:
        assert "expected hf:OWNER/NAME" in fetch(name, status=2).stderr
    assert hub.requests == []
