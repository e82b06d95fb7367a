"""Chooses the proxy for an API server as kubectl does, by the rules of Go's package httpproxy.

Python's own rules differ: they ignore CIDRs, prefer the lower-case variables, and send loopback through the proxy.
"""

import contextlib
import ipaddress
import re
from collections.abc import Mapping

from yarl import URL

from qlorajob.controller.kubeconfig import KubeconfigError

_HOST_AND_PORT = re.compile(r"\[(.+)\]:(\d*)|([^:]*):(\d*)")


def proxy_for(server: URL, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    """Return the proxy to use, if any. A kubeconfig's `proxy_url` is always used, whatever the environment says."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    if proxy_url:
        return _checked(proxy_url, "the kubeconfig's proxy-url")
    name = f"{server.scheme}_proxy"
    if not (proxy := variable(name)) or _is_loopback(server):
        return None
    if any(_exempts(rule.strip().lower(), server) for rule in variable("no_proxy").split(",")):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", name.upper())


def _checked(proxy: str, origin: str) -> URL:
    with contextlib.suppress(ValueError):
        if (url := URL(proxy)).scheme in ("http", "https") and url.host:
            return url
    # The value is left out, as it may hold a password.
    raise KubeconfigError(f"{origin} must be an http:// or https:// URL. For a SOCKS proxy, go through `kubectl proxy`")


def _is_loopback(server: URL) -> bool:
    address = _address(server.raw_host or "")
    return address.is_loopback if address else server.raw_host == "localhost"


def _exempts(rule: str, server: URL) -> bool:
    """Tell whether one entry of NO_PROXY matches the server. Names are never resolved."""
    host = server.raw_host or ""
    address = _address(host)
    if rule == "*":
        return True
    if "/" in rule:
        with contextlib.suppress(ValueError):
            return address is not None and address in ipaddress.ip_network(rule, strict=False)
        return False
    if parts := _HOST_AND_PORT.fullmatch(rule):
        rule, port = parts[1] or parts[3], parts[2] or parts[4]
        if port and int(port) != server.port:
            return False
    if address:
        return address == _address(rule)
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and f".{host}".endswith(f".{rule}")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
