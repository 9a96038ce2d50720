"""Two machines made of network namespaces, joined by a cable and by nothing else."""

import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil
import pytest

INTERFACE = "cable"


def ip(*arguments):
    return subprocess.run(["ip", *arguments], capture_output=True, text=True, check=True, timeout=30).stdout


@dataclass(frozen=True)
class Machine:
    address: str = "127.0.0.1"
    namespace: str | None = None

    @property
    def prefix(self):
        """Runs a command on this machine. `ip netns exec` would also hide the cgroups, which slurmd looks for."""
        return ["nsenter", f"--net=/run/netns/{self.namespace}"] if self.namespace else []

    def power_off(self):
        """The cable goes first, as a machine that loses power closes no connection."""
        ip("-n", self.namespace, "link", "set", INTERFACE, "down")
        self.kill_processes()

    def power_on(self):
        ip("-n", self.namespace, "link", "set", INTERFACE, "up")

    def kill_processes(self):
        for pid in ip("netns", "pids", self.namespace).split():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(int(pid)).kill()


@contextmanager
def two_machines():
    if not shutil.which("ip") or not shutil.which("nsenter"):
        pytest.skip("needs ip and nsenter, from iproute2 and util-linux")
    name = f"trainkit-{uuid.uuid4().hex[:8]}"
    machines = [Machine(f"10.0.0.{number}", f"{name}-{number}") for number in (1, 2)]
    with ExitStack() as undo:
        try:
            for machine in machines:
                ip("netns", "add", machine.namespace)
                undo.callback(ip, "netns", "delete", machine.namespace)
                undo.callback(machine.kill_processes)
            ends = [[INTERFACE, "netns", machine.namespace] for machine in machines]
            ip("link", "add", *ends[0], "type", "veth", "peer", "name", *ends[1])
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        for machine in machines:
            ip("-n", machine.namespace, "address", "add", f"{machine.address}/24", "dev", INTERFACE)
            ip("-n", machine.namespace, "link", "set", "lo", "up")
            machine.power_on()
        yield machines
