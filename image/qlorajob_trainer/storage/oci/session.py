"""Makes authenticated requests to a registry, and turns its refusals into the job's reasons."""

import contextlib
import http.cookiejar
import re
import ssl
from collections.abc import Iterator
from typing import Any, Literal

import httpx2

from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.oci import logins

# A registry may take minutes to move a large blob into place before it answers.
_TIMEOUT = httpx2.Timeout(300, connect=30)
_PASSING_FAULTS = ("BLOB_UPLOAD_UNKNOWN", "DIGEST_INVALID")


class RegistrySession:
    """A connection to one repository, with the right to pull from it or to push to it."""

    def __init__(self, place: Place, action: Literal["pull", "push"]) -> None:
        self.place, self._action = place, action
        self._field = f"spec.{place.field}.{'uri' if action == 'push' else 'oci.baseImage'}"
        self._root = httpx2.URL(f"{'http' if place.oci.plain_http else 'https'}://{place.name}/v2/{place.path}/")
        self._authorization: dict[str, str] = {}
        self._client = httpx2.Client(
            verify=_trust(place),
            timeout=_TIMEOUT,
            follow_redirects=True,  # httpx drops the Authorization header on the way to another host
            headers={"User-Agent": "qlorajob", "Accept-Encoding": "identity"},
            # Harbor takes a client that returns its cookie for a browser, and refuses its uploads.
            cookies=http.cookiejar.CookieJar(http.cookiejar.DefaultCookiePolicy(allowed_domains=[])),
            event_hooks={"request": [lambda request: self.require_tls(request.url)]},
        )

    def close(self) -> None:
        self._client.close()

    def request(self, method: str, url: str, *, may_be_absent: bool = False, **options: Any) -> httpx2.Response:
        """Return the whole answer to a request. `url` may be relative to the repository."""
        with self.stream(method, url, may_be_absent=may_be_absent, **options) as response:
            response.read()
        return response

    @contextlib.contextmanager
    def stream(
        self, method: str, url: str, *, may_be_absent: bool = False, **options: Any
    ) -> Iterator[httpx2.Response]:
        """Yield an answer with its body unread. Log in when the registry asks, as it does once a token expires."""
        target, headers = self._root.join(url), options.pop("headers", {})
        with self._translating_errors():
            for may_log_in in (True, False):
                login = self._authorization if self._is_registry(target) else {}
                with self._client.stream(method, target, headers=headers | login, **options) as response:
                    if response.status_code == 401 and may_log_in and self._is_registry(response.url):
                        self._authorization = self._log_in(response.headers.get("WWW-Authenticate", ""))
                        continue
                    if not (response.is_success or (may_be_absent and response.status_code == 404)):
                        raise self._failure(response)
                    yield response
                    return

    def require_tls(self, url: httpx2.URL) -> None:
        """Refuse a URL of plain HTTP, unless the spec asks for that."""
        if url.scheme != "https" and not self.place.oci.plain_http:
            advice = "a proxy in front of it must set X-Forwarded-Proto"
            raise self.invalid(f"the registry refers to http://{url.host}, which has no TLS; {advice}")

    def invalid(self, problem: str) -> Diagnosed:
        """Return the error for something that another attempt would not change."""
        return Diagnosed(Reason.INVALID_SPEC, f"{self._field}: {self.place}: {problem}")

    def _is_registry(self, url: httpx2.URL) -> bool:
        return url.origin == self._root.origin

    def _log_in(self, challenge: str) -> dict[str, str]:
        login = logins.find(self.place)
        basic = {"Authorization": login.basic()} if login else {}
        named = dict(re.findall(r'(realm|service)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in named:
            return basic
        realm = self._root.join(named.pop("realm"))
        asked = named | {"scope": f"repository:{self.place.path}:{'pull,push' if self._action == 'push' else 'pull'}"}
        if login and login.identitytoken:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identitytoken, "client_id": "qlorajob"}
            response = self._client.post(realm, data=asked | grant, follow_redirects=False)
        else:
            response = self._client.get(realm.copy_merge_params(asked), headers=basic)
        if response.is_server_error or response.status_code in (408, 429):
            raise self._failure(response)
        with contextlib.suppress(ValueError, AttributeError):
            if token := response.json().get("token") or response.json().get("access_token"):
                return {"Authorization": f"Bearer {token}"}
        raise self._refusal(f"its token server answers {response.status_code} without a token")

    def _failure(self, response: httpx2.Response) -> Diagnosed:
        status, words = response.status_code, response.reason_phrase
        response.read()
        with contextlib.suppress(ValueError, LookupError, TypeError):
            words = "{code}: {message}".format_map(response.json()["errors"][0])[:300]
        answer = f"{response.url.host} answers {status} {words}"
        if status in (401, 403):
            return self._refusal(answer)
        if status in (408, 429) or status >= 500 or words.startswith(_PASSING_FAULTS):
            return Diagnosed(Reason.STORAGE_UNREACHABLE, f"{self.place}: cannot {self._action}: {answer}")
        if self._action == "pull":
            return self.invalid(f"cannot pull ({answer}); check the image's name and tag")
        advice = {404: "check the host, and create the repository", 413: "raise the limit on a request's size"}
        otherwise = "check that the repository takes OCI images, and that the tag may be written"
        return self.invalid(f"cannot push ({answer}); {advice.get(status, otherwise)}")

    def _refusal(self, answer: str) -> Diagnosed:
        lack = "" if logins.find(self.place) else f", and no login was found for {self.place.name}"
        return logins.refusal(self.place, f"may not {self._action} ({answer}){lack}")

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        settings = f"spec.{self.place.field}.oci"
        try:
            yield
        except httpx2.RequestError as error:
            is_connecting = isinstance(error, httpx2.ConnectError)
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self.invalid(f"{error}; name a private authority's certificate in {settings}.ca") from None
            if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE", str(error)) and is_connecting:
                raise self.invalid(f"it does not speak TLS; if that is intended, set {settings}.plainHttp") from None
            problem = f"{self.place}: cannot {self._action}: {type(error).__name__}: {error}"
            raise Diagnosed(Reason.STORAGE_UNREACHABLE, problem) from None


def _trust(place: Place) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if place.oci.ca:
            context.load_verify_locations(place.oci.ca)
    except OSError as error:
        problem = f"cannot read PEM certificates from {place.oci.ca}: {error}"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.{place.field}.oci.ca: {problem}") from None
    return context
