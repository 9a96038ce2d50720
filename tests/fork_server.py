"""Starts Python processes by forking one that has imported torch, which saves each of them seconds.

They are real children of whoever starts them, with their own session, environment and signals, and they import
trainkit themselves. The ranks that they start are forked too. A command that a fork would not run faithfully gets a new
interpreter, as does every command off Linux, or with TESTS_FORK=0.
"""

import atexit
import ctypes
import functools
import gc
import inspect
import os
import pickle
import re
import resource
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module, invalidate_caches
from pathlib import Path

_PRELOADED = """
    numpy torch torch._dynamo torch.distributed.run torch.distributed.fsdp torch.utils.tensorboard torchvision
    sklearn.datasets jinja2 hydra rich.progress s3fs pytest
""".split()  # noqa: SIM905
_READ_AT_START = re.compile(r"PYTHON(?!PATH)|OMP_|MKL_|TORCH_(?!NCCL)|CUDA_|LD_|LC_|LANG|FSSPEC_")
_PR_SET_CHILD_SUBREAPER = 36
_MOST_BYTES = 1 << 17
_libc = ctypes.CDLL(None)
_execute_child = subprocess.Popen._execute_child


def in_use():
    """Within it, `subprocess.Popen` forks the Python commands that start a session."""
    can_fork = sys.platform == "linux" and os.environ.get("TESTS_FORK") != "0"
    is_a_fork = subprocess.Popen._execute_child.__module__ != "subprocess"  # which has its server already
    return _started().in_use() if can_fork and not is_a_fork else nullcontext()


@functools.cache
def _started():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    room = {"ROOM": " " * 50_000}  # for `_show_in_proc`
    command = [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r}, run_name='fork_server')"]
    with theirs:
        streams = {"stdin": theirs, "stdout": subprocess.DEVNULL}
        process = subprocess.Popen(command, env=environment | room, cwd="/", start_new_session=True, **streams)
    process.returncode = 0  # nobody waits for it
    return _Server(ours, environment)


def _circumstances(environment):
    """What a process cannot change once torch is loaded, or would inherit from the wrong parent."""
    limits = [resource.getrlimit(kind) for kind in (resource.RLIMIT_FSIZE, resource.RLIMIT_AS)]
    variables = {name: value for name, value in environment.items() if _READ_AT_START.match(name)}
    return variables, limits, os.sched_getaffinity(0), os.getuid()


class _Server:
    """The asking end. The server leaves when this process does."""

    def __init__(self, connection, environment):
        self._connection = connection
        self._circumstances = _circumstances(environment)
        self._owner = os.getpid()
        self._lock = threading.Lock()

    @contextmanager
    def in_use(self):
        subprocess.Popen._execute_child = lambda *arguments: self._execute(*arguments)
        try:
            yield
        finally:
            subprocess.Popen._execute_child = _execute_child

    def _execute(self, popen, *arguments):
        call = types.SimpleNamespace(**inspect.signature(_execute_child).bind(popen, *arguments).arguments)
        environment = dict(os.environ if call.env is None else call.env)
        if not self._can_fork(call, environment):
            return _execute_child(popen, *arguments)
        order = {
            "command": list(map(os.fspath, call.args)),
            "environment": environment,
            "folder": Path(call.cwd or ".").absolute(),
            "parent": os.getpid(),
            "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
            "ignored": [one for one in signal.valid_signals() if signal.getsignal(one) == signal.SIG_IGN],
        }
        streams = [
            own if given == -1 else given for own, given in enumerate((call.p2cread, call.c2pwrite, call.errwrite))
        ]
        with self._lock:
            _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))  # the fork is orphaned, and so becomes our child
            try:
                socket.send_fds(self._connection, [pickle.dumps(order)], streams)
                popen.pid = int(self._connection.recv(_MOST_BYTES))
            finally:
                _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
        popen._child_created = True
        return None

    def _can_fork(self, call, environment):
        has_pipes = (call.p2cwrite, call.c2pread, call.errread) != (-1, -1, -1)
        if os.getpid() != self._owner or has_pipes or not call.start_new_session:
            return False
        if call.shell or call.preexec_fn or call.pass_fds or call.args[0] != sys.executable:
            return False
        first = str(next(word for word in call.args[1:] if word != "-u"))
        is_plain = first in ("-m", "-c") or not first.startswith("-")
        return is_plain and _circumstances(environment) == self._circumstances


def _serve(connection):
    """Returns only in a fork, with its order."""
    while True:
        message, streams, _, _ = socket.recv_fds(connection, _MOST_BYTES, 3)
        if not message:
            os._exit(0)
        if go_between := os.fork():
            os.waitpid(go_between, 0)
            for stream in streams:
                os.close(stream)
            continue
        if os.fork():
            os._exit(0)
        order = pickle.loads(message)
        os.setsid()
        while os.getppid() != order["parent"]:
            time.sleep(0.001)
        return order | {"streams": streams, "connection": connection}


def _serve_for_ever(connection):
    """Returns only in a fork. One that is no rank may start ranks, so it first splits off a server of its own."""
    while True:
        order = _serve(connection)
        if "RANK" in order["environment"]:
            return order, None
        ours, connection = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            connection.close()
            return order, _Server(ours, order["environment"])
        os.setsid()
        for handle in ours, order["connection"]:
            handle.close()
        for stream in order["streams"]:
            os.close(stream)


def _become(order):
    os.chdir(order["folder"])
    import_module("multiprocessing.process").ORIGINAL_DIR = str(order["folder"])  # from which it finds a script
    os.environ.clear()
    os.environ.update(order["environment"])
    _show_in_proc(order["environment"])
    signal.pthread_sigmask(signal.SIG_SETMASK, order["blocked"])
    for number in order["ignored"]:
        signal.signal(number, signal.SIG_IGN)
    with order["connection"] as connection:
        connection.send(str(os.getpid()).encode())
    for number, stream in enumerate(order["streams"]):
        os.dup2(stream, number)
        os.close(stream)
    for name, number in ("stdout", 1), ("stderr", 2):
        was = getattr(sys, name)
        stream = open(number, "w", encoding=was.encoding, errors=was.errors, closefd=False)  # noqa: SIM115
        stream.reconfigure(line_buffering=number == 2 or stream.isatty() or order["command"][1] == "-u")
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    tempfile.tempdir = None
    # Processes that began with equal generators would hide a missing seed.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()


def _show_in_proc(environment):
    """psutil reads the memory that held the environment when the interpreter started."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    text = b"".join(os.fsencode(f"{name}={value}\0") for name, value in environment.items())
    assert len(text) < end - start
    ctypes.memmove(start, text.ljust(end - start, b"\0"), end - start)


def _run(command):
    """As `python` would."""
    sys.orig_argv = command
    first, *rest = command[2:] if command[1] == "-u" else command[1:]
    start = {"-m": str(Path.cwd()), "-c": ""}.get(first, str(Path(first).resolve().parent))
    named = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:1] = [start, *(str(Path(entry).absolute()) for entry in named)]
    invalidate_caches()
    sys.argv = [first, *rest[1:]] if first in ("-m", "-c") else [first, *rest]
    if first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    else:
        runpy.run_path(first, run_name="__main__")


def _leak(names):
    """Taking torch's modules apart takes a second at each exit. All else ends as it always does."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([sys.modules.pop(name, None) for name in names]))


def _main():
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    own = set(sys.modules)
    atexit.register(lambda: _leak(preloaded))  # the first to be registered runs last
    gc.disable()
    for name in _PRELOADED:
        with suppress(ImportError):  # of an extra
            import_module(name)
    preloaded = sys.modules.keys() - own
    gc.freeze()  # or each fork's collector would copy every page
    gc.enable()
    order, server = _serve_for_ever(connection)
    _become(order)
    if server is None:
        _run(order["command"])
    else:
        with server.in_use():
            _run(order["command"])


if __name__ == "fork_server":
    _main()
