"""Makes HTTP sessions for a cluster's API server, and keeps their credentials fresh."""

import asyncio
import os
import ssl
import tempfile
import time
import urllib.parse
from http import HTTPStatus
from pathlib import Path

import aiohttp
from yarl import URL

from qlorajob.controller import logins, proxies
from qlorajob.controller.kubeconfig import ChosenContext, ClusterEntry, KubeconfigError, UserEntry
from qlorajob.controller.logins import Login, LoginFailed


class ApiConnection:
    """The way to one API server as one user. Our own requests and kopf's watches share it, and so its login."""

    def __init__(self, chosen: ChosenContext) -> None:
        self._cluster, self._user = chosen.cluster, chosen.user
        self._url = _server_url(chosen)
        self.server = str(self._url).rstrip("/")
        self._proxy = proxies.proxy_for(self._url, chosen.cluster.proxy_url, os.environ)
        self._login = Login(expires_at=0)
        self._tls = _trusting(chosen.cluster)
        self._renewal: asyncio.Task[None] | None = None

    def session(self, connections: int = 0) -> aiohttp.ClientSession:
        """Return a new session, for the caller to close. It opens at most so many connections; 0 sets no limit."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections),
            headers=[("User-Agent", "qlorajob"), *_impersonation(self._user)],
            proxy=self._proxy,
            middlewares=[self._authenticate],
        )

    async def log_in(self) -> None:
        """Get new credentials.

        Callers share one renewal, and it outlives a request that times out, as the user may be signing in by hand.
        """
        if self._url.scheme != "https":
            return  # like kubectl, never send credentials in the clear
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        await asyncio.shield(self._renewal)

    async def close(self) -> None:
        """Stop a renewal that is under way."""
        if self._renewal:
            self._renewal.cancel()
            await asyncio.gather(self._renewal, return_exceptions=True)

    async def _renew(self) -> None:
        login = await logins.log_in(self._user, self._cluster)
        if (login.certificate, login.key) != (self._login.certificate, self._login.key):
            self._tls = _with_certificate(_trusting(self._cluster), login)
        self._login = login

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send a request with credentials that have not expired. If they are refused, try once with new ones."""
        if _origin(request.url) != _origin(self._url):
            return await send(request)  # a redirection to another host gets no credentials
        if time.time() >= self._login.expires_at:
            await self.log_in()
        used = self._login
        response = await self._send(request, send)
        if response.status != HTTPStatus.UNAUTHORIZED:
            return response
        await response.read()  # frees its connection
        if self._login is used:
            await self.log_in()
        return response if self._login == used else await self._send(request, send)

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if self._login.authorization:
            request.headers["Authorization"] = self._login.authorization
        request.server_hostname = self._cluster.tls_server_name or None
        # aiohttp has no setter for this. It pools connections by it, so none with an old certificate is used again.
        request._ssl = self._tls
        try:
            return await send(request)
        except aiohttp.ClientHttpProxyError as error:
            # A proxy answers 502 while the server restarts. kopf retries only connection errors.
            raise aiohttp.ClientConnectionError(f"the proxy answered {error.status} {error.message}") from None


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    """Return where a URL leads. yarl's own origin differs by whether the default port is written out."""
    return url.scheme, url.raw_host, url.port


def _server_url(chosen: ChosenContext) -> URL:
    """Return the server's URL. Without a scheme it is HTTPS if the entries have any setting for TLS, as in kubectl."""
    cluster, user = chosen.cluster, chosen.user
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    is_secure = authority or cluster.insecure_skip_tls_verify or user.client_certificate or user.client_certificate_data
    scheme = "" if "://" in cluster.server else "https://" if is_secure else "http://"
    try:
        if (url := URL(scheme + cluster.server)).scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise KubeconfigError(f"the server {cluster.server} is not an http:// or https:// URL")


def _trusting(cluster: ClusterEntry) -> ssl.SSLContext:
    # Python 3.13's default context is stricter than Go, and refuses the certificates of many older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        authority = cluster.authority()
        if cluster.insecure_skip_tls_verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif authority:
            tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        else:
            tls.load_default_certs()
    except (OSError, ValueError) as error:
        raise KubeconfigError(f"cannot load the cluster's certificate authority: {error}") from error
    return tls


def _with_certificate(tls: ssl.SSLContext, login: Login) -> ssl.SSLContext:
    if login.certificate:
        with tempfile.TemporaryDirectory() as folder:  # ssl loads a key only from a file
            (pair := Path(folder, "pair.pem")).write_bytes(login.certificate + b"\n" + login.key)
            try:
                tls.load_cert_chain(pair, password="")  # without a password, OpenSSL would prompt for one
            except ssl.SSLError as error:
                raise LoginFailed(f"the client certificate and its key are not a PEM pair: {error}") from error
    return tls


def _impersonation(user: UserEntry) -> list[tuple[str, str]]:
    headers = [("User", user.as_user), ("Uid", user.as_uid), *(("Group", group) for group in user.as_groups)]
    for key, values in user.as_user_extra.items():
        headers += [(f"Extra-{urllib.parse.quote(key, safe='')}", value) for value in values]
    return [(f"Impersonate-{name}", value) for name, value in headers if value]
