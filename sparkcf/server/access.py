"""Who may ask. Lists reveal what people did, so the server is either on loopback or behind a token."""

import hmac
import ipaddress
import os
import socket
from urllib.parse import urlsplit

from sparkcf.errors import InputError

TOKEN_VARIABLE = "SPARKCF_TOKEN"


def read_token() -> bytes:
    """Returns the token, which is empty if there is none. A secret that came from a file often ends in a newline."""
    return os.fsencode(os.environ.get(TOKEN_VARIABLE, "")).strip()


def listen(host: str, port: int) -> socket.socket:
    """Returns a socket that listens there. Beyond loopback, it is refused unless there is a token."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InputError(f'--host "{host}" is not an address, or a name that has one. Try 127.0.0.1.') from None
    if not _is_loopback(str(address[0])) and not read_token():
        raise InputError(
            f"--host {host} can be reached from other machines, and lists reveal what people did. "
            f"Put a secret in the environment variable {TOKEN_VARIABLE}, or leave --host out."
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on {host}, port {port}: {reason}. Give another --port or --host.") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for its headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def bears_token(authorization: str, token: bytes) -> bool:
    """Says whether an Authorization header holds the token, in a time that does not tell how near it came."""
    scheme, _, given = authorization.encode("latin-1").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token)


def names_this_machine(host_header: str, host: str) -> bool:
    """Says whether a Host header is loopback's, or `--host` itself.

    A web page can point its own name at 127.0.0.1 and then read the answers, but its requests still carry that name.
    """
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return False
    return name in ("localhost", host.lower()) or _is_loopback(name)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
