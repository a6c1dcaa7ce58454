"""A real nginx, on a free loopback port."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.support.server import wait_for

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@contextmanager
def nginx(directives):
    """Runs one `server` block with these directives. Gives its `url`, and a client as `http`."""
    if not NGINX:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{ listen 127.0.0.1:{address[1]}; {directives} }}
            }}""")
        process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])

        def listening():
            assert process.poll() is None
            with socket.socket() as client:
                return client.connect_ex(address) == 0

        try:
            wait_for(listening)
            url = f"http://127.0.0.1:{address[1]}"
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield SimpleNamespace(url=url, http=http)
        finally:
            process.kill()
            process.wait()
