"""Passes connections on to the S3 server, and kills it in the middle of an upload."""

import socket
import threading
from contextlib import closing, contextmanager, suppress

_BYTES_LET_THROUGH = 4000


@contextmanager
def outage(server, path_part):
    """Yields the endpoint to use, and an event that is set once part of such a file has reached the server."""
    has_struck = threading.Event()

    def forward(source, target):
        allowance = None
        with suppress(OSError), closing(source), closing(target):
            while chunk := source.recv(1000):
                if chunk.startswith(b"PUT ") and path_part.encode() in chunk and not has_struck.is_set():
                    allowance = _BYTES_LET_THROUGH
                target.sendall(chunk)
                if allowance is not None and (allowance := allowance - len(chunk)) < 0:
                    server.stop()
                    has_struck.set()
                    break
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                try:
                    store = socket.create_connection(("127.0.0.1", server.ports["s3.port"]))
                except ConnectionRefusedError:
                    client.close()
                    continue
                for ends in (client, store), (store, client):
                    threading.Thread(target=forward, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", has_struck
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`
