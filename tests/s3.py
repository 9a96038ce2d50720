"""A real S3 server on loopback: SeaweedFS, which `.ci/run` installs."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

KEY, SECRET = "test-key", "test-secret-8f3a"
INSTALLED = Path(__file__).parent.parent / ".tools" / "seaweedfs" / "bin"
WEED = shutil.which("weed") or shutil.which("weed", path=INSTALLED)
_BUCKET = "tests"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def forget_other_stores():
    """Only an `S3Server` is ever asked. Without its `env` there are no credentials, and no valid address."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ["AWS_ENDPOINT_URL"] = "no-endpoint-without-the-s3-fixture"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull


class S3Server:
    """What it stored survives `stop` and `start`, and so does its address."""

    def __init__(self, folder):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ports = dict(zip(_PORTS, _unused_ports(len(_PORTS)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.env = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.popen = None
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        # A bucket's second volume would take a quarter of a minute to make.
        (self.folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")

    @property
    def fs(self):
        """A client of the tests' own, which caches nothing."""
        import s3fs

        options = {"skip_instance_cache": True, "use_listings_cache": False}
        fs = s3fs.S3FileSystem(endpoint_url=self.endpoint, key=KEY, secret=SECRET, **options)
        fs.batch_size = 1  # parallel uploads can close a connection that they share inside SeaweedFS
        return fs

    def url(self):
        """Of a new, empty folder."""
        return f"s3://{_BUCKET}/{uuid.uuid4().hex[:8]}"

    def start(self):
        """Returns once it takes a file. Does nothing if it is running."""
        if self.popen is not None:
            return self
        options = {
            **self.ports,
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "master.raftHashicorp": "true",  # elects itself at once
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "100ms",
            "volume.max": 100,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "users.json",
            "s3.port.iceberg": 0,
        }
        command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "log").open("a") as log:
            self.popen = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while not self._takes_a_file():
            if self.popen.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"SeaweedFS did not start:\n{(self.folder / 'log').read_text()[-3000:]}")
            time.sleep(0.1)
        return self

    def stop(self):
        """Without warning, as in an outage."""
        if self.popen is not None:
            self.popen.kill()
            self.popen.wait()
            self.popen = None
            for part in "master", "volume", "filer", "s3":  # their place cannot be chosen
                Path(f"/tmp/seaweedfs-{part}-grpc-{self.ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def _takes_a_file(self):
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.ports["s3.port"])).close()
            fs = self.fs
            if not fs.exists(_BUCKET):
                fs.mkdir(_BUCKET)
            fs.pipe_file(f"{_BUCKET}/ready", os.urandom(2000))
            return True
        return False


def _unused_ports(count):
    """Below those that the system hands out, so that none is taken while the server is stopped."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports.add(port)
    return ports
