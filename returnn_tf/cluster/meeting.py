"""How workers find worker 0: at its address in TF_CONFIG, or else through a file that it writes."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from returnn_tf.cluster.link import Link
from returnn_tf.cluster.placement import MEETING, Placement, split_address
from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path, remove

_LOOPBACK = "127.0.0.1"
_WELCOME = b"welcome\n"
_SECONDS_TO_GREET, _SECONDS_BETWEEN_TRIES = 5.0, 0.05
_LONGEST_GREETING = 1024


def meet(placement: Placement, timeout: float) -> Iterator[tuple[int, Link]]:
    """Yields each rank that this worker talks to, as it arrives. Worker 0 talks to all, and the others to it."""
    return _join(placement, timeout) if placement.rank else _host(placement, timeout)


@contextlib.contextmanager
def own_address(placement: Placement) -> Iterator[str]:
    """Where this worker's collectives will listen. A bound socket keeps others from being given that port."""
    if placement.addresses:
        yield placement.addresses[placement.rank]
        return
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("", 0))
        yield f"{_own_host(placement)}:{reserved.getsockname()[1]}"


def _host(placement: Placement, timeout: float) -> Iterator[tuple[int, Link]]:
    """The port in TF_CONFIG is free again afterwards, for the collectives."""
    deadline, missing = time.monotonic() + timeout, set(range(1, placement.count))
    host, port = split_address(placement.addresses[0]) if placement.addresses else (_own_host(placement), 0)
    with _listen(host, port) as server, _announced(placement, f"{host}:{server.getsockname()[1]}") as password:
        while missing:
            server.settimeout(max(deadline - time.monotonic(), _SECONDS_BETWEEN_TRIES))
            try:
                connection, _ = server.accept()
            except TimeoutError:
                late = f"Worker{'s' * (len(missing) > 1)} {', '.join(map(str, sorted(missing)))} of {placement.count}"
                raise UserError(f"{late} did not join within {timeout:g} s. {_advice(placement)}") from None
            try:
                connection.settimeout(_SECONDS_TO_GREET)
                said, rank, name = json.loads(_read_line(connection))
                if said != password:
                    raise ValueError
                missing.remove(rank)
                connection.sendall(_WELCOME)
            except (OSError, ValueError, TypeError, KeyError, RecursionError):  # it is none of this job's
                connection.close()
            else:
                yield rank, Link(connection, name)


def _join(placement: Placement, timeout: float) -> Iterator[tuple[int, Link]]:
    deadline = time.monotonic() + timeout
    while not (link := _knock(placement)):
        if time.monotonic() > deadline:
            raise UserError(f"Worker {placement.rank} found no worker 0 within {timeout:g} s. {_advice(placement)}")
        time.sleep(_SECONDS_BETWEEN_TRIES)
    yield 0, link


def _knock(placement: Placement) -> Link | None:
    """Fails while worker 0 is not there yet, or while the file is that of an earlier job."""
    with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as unless_welcome:
        if placement.addresses:
            address, password = placement.addresses[0], _password_of(placement.addresses)
        else:
            address, password = _file(placement).read_text(encoding="utf-8").split()
        host, port = split_address(address)
        connection = unless_welcome.enter_context(socket.create_connection((host, port), _SECONDS_TO_GREET))
        connection.sendall(json.dumps([password, placement.rank, socket.gethostname()]).encode() + b"\n")
        connection.settimeout(10 * _SECONDS_TO_GREET)  # worker 0 may be waiting for a stranger to speak
        if _read_line(connection) == _WELCOME:
            unless_welcome.pop_all()
            return Link(connection, host)
    return None


def _read_line(connection: socket.socket) -> bytes:
    with connection.makefile("rb", buffering=0) as stream:
        return stream.readline(_LONGEST_GREETING)


def _listen(host: str, port: int) -> socket.socket:
    try:
        if host in (_LOOPBACK, "localhost"):
            return socket.create_server((_LOOPBACK, port))
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except OSError as error:
        raise UserError(f"Worker 0 cannot listen at {host}:{port}: {os.strerror(error.errno or 0)}.") from None


@contextlib.contextmanager
def _announced(placement: Placement, address: str) -> Iterator[str]:
    """Yields what the job's workers will say to be let in."""
    if placement.addresses:
        yield _password_of(placement.addresses)
        return
    file, password = _file(placement), secrets.token_hex(16)
    with atomic_path(file) as scratch:
        scratch.touch(0o600)
        scratch.write_text(f"{address} {password}\n", encoding="utf-8")
    try:
        yield password
    finally:
        remove(file)


def _password_of(addresses: tuple[str, ...]) -> str:
    """No secret: it only keeps out the workers of another cluster."""
    return str(zlib.crc32(repr(addresses).encode()))


def _file(placement: Placement) -> Path:
    job = placement.job or repr(sys.argv[1:])
    return Path(os.environ.get(MEETING) or f".returnn-tf.{zlib.crc32(job.encode()):08x}").absolute()


def _own_host(placement: Placement) -> str:
    return _LOOPBACK if placement.local_count == placement.count else socket.gethostname()


def _advice(placement: Placement) -> str:
    if placement.addresses:
        return f"All must start within worker_timeout, have the same cluster, and reach {placement.addresses[0]}."
    return (
        f"All must start within worker_timeout, and see the file {_file(placement)}. "
        f"Set {MEETING} to a file in a shared folder, or RETURNN_TF_WORKERS=1 for processes that work alone."
    )
