import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from act.models.pretrained import load_pretrained_weights

CONTENT = b"weights"


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves `CONTENT` at every path, and closes the connection after each response."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)


@pytest.fixture
def mirror_url():
    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_weights_download_with_a_very_large_timeout(name, mirror_url, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, name, 1_500_000_000)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with load_pretrained_weights("network", None):
        path = hf_hub_download(
            "timm/network", "model.safetensors", endpoint=mirror_url, cache_dir=tmp_path
        )
    assert Path(path).read_bytes() == CONTENT
