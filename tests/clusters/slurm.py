"""A real SLURM with its own key, ports and folder, which needs neither systemd nor cgroups."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.clusters.network import INTERFACE, Machine
from tests.support import ROOT, Process, free_port

PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "srun")
CONFIG = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={port}
SlurmUser=root
# Tasks find each other by their job's id, so two clusters on one machine must not share any.
FirstJobId={first_job}
# A requeued job waits for its old credential to expire. Starting it earlier makes the launch fail at times.
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters={binding}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=1
KillWait=60
MessageTimeout=30
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
{nodes}
PartitionName=main Nodes=ALL Default=YES
PartitionName=graceful Nodes=ALL GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
CPUS = 4


class Slurm:
    """The controller and the user's commands run on the first machine."""

    def __init__(self, folder, machines):
        self.folder = folder
        self.machines = {f"n{number:02}": machine for number, machine in enumerate(machines, start=1)}
        self.first = machines[0]
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "GLOO_SOCKET_IFNAME": INTERFACE if self.first.namespace else "lo",
        }
        self.daemons = []

    def boot(self):
        folder = self.folder
        self._write_config()
        self.run("mungekey", "--create", f"--keyfile={folder}/key")
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        self._daemon(self.first, "munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        self.until((folder / "munge.sock").exists)
        self._daemon(self.first, "slurmctld", "-D")
        for node in self.machines:
            self.start_node(node)
        self.until(lambda: self.run("sinfo", "-h", "-o%t", check=False).split() == ["idle"], timeout=60)

    def start_node(self, node, *options):
        self._daemon(self.machines[node], "slurmd", "-D", "-N", node, *options)

    def shut_down(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
            daemon.wait()
        # Step daemons and tasks are nobody's children. The first are known by their sockets, the others by SLURM_CONF.
        steps = {one.pid for one in psutil.net_connections("unix") if one.laddr.startswith(f"{self.folder}/")}
        for process in psutil.process_iter(["environ"]):
            if process.pid in steps or (process.info["environ"] or {}).get("SLURM_CONF") == self.env["SLURM_CONF"]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def run(self, *command, check=True):
        done = subprocess.run(
            [*self.first.prefix, *map(str, command)],
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def start(self, *command, env=None):
        return Process(*self.first.prefix, *command, env=self.env | (env or {}))

    def submit(self, *arguments):
        return self.run("sbatch", "--parsable", *arguments).strip()

    def job(self, job):
        """What `scontrol` says of it."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))

    def ended(self, job):
        """Wait for a job to end for good, and return its state, exit status and number of restarts."""
        self.until(lambda: self.job(job)["JobState"] not in ("PENDING", "RUNNING", "COMPLETING"))
        facts = self.job(job)
        return facts["JobState"], int(facts["ExitCode"].partition(":")[0]), int(facts["Restarts"])

    def cancel_all(self):
        self.run("scancel", "--me", "--full", "--signal=KILL", check=False)
        self.run("scancel", "--me", check=False)
        self.until(lambda: not self.run("squeue", "-h"))

    def until(self, condition, timeout=200):
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                logs = [*self.folder.glob("*.log"), *Path().glob("slurm-*.out")]
                pytest.fail("the awaited moment never came:\n" + "\n".join(log.read_text()[-3000:] for log in logs))
            time.sleep(0.2)

    def _write_config(self):
        host = socket.gethostname().partition(".")[0]
        nodes = [
            f"NodeName={node} NodeAddr={machine.address} Port={free_port()} CPUs={CPUS}"
            + ("" if machine.namespace else f" NodeHostname={host}")
            for node, machine in self.machines.items()
        ]
        for name in "state", *self.machines:
            (self.folder / name).mkdir()
        config = CONFIG.format(
            host=host,
            address=self.first.address,
            port=free_port(),
            first_job=1000 * (1 + secrets.randbelow(60_000)),
            folder=self.folder,
            binding="" if self.first.namespace else "NoCtldInAddrAny,NoInAddrAny",
            nodes="\n".join(nodes),
        )
        Path(self.env["SLURM_CONF"]).write_text(config.replace("CommunicationParameters=\n", ""))

    def _daemon(self, machine, program, *arguments):
        with (self.folder / f"{program}.log").open("a") as log:
            command = [*machine.prefix, program, *arguments]
            self.daemons.append(subprocess.Popen(command, env=os.environ | self.env, stdout=log, stderr=log))


@contextmanager
def running_slurm(machines=None):
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs SLURM and munge, as .ci/run installs them; missing: {', '.join(missing)}")
    if os.geteuid() != 0:
        pytest.skip("starting SLURM needs root")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:  # a socket's path must be short
        Path(folder).chmod(0o755)
        slurm = Slurm(Path(folder), machines or [Machine()])
        try:
            slurm.boot()
            yield slurm
        finally:
            slurm.shut_down()
