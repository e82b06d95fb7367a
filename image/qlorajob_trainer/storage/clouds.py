"""Makes the client for a bucket, with the place's own Secret or else with the pod's identity."""

import contextlib
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from qlorajob.api.locations import AZURE_ACCOUNT_VARIABLE
from qlorajob.api.plan import Place
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import credentials

Client = S3Store | GCSStore | AzureStore

_HTTP: Any = {"allow_http": True, "connect_timeout": "10s", "timeout": "2m"}
_RETRIES: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=4), "backoff": {"base": 3}}
# botocore renews a key ten minutes before it expires, and obstore asks again five minutes before this time is up.
_AWS_KEY_LIFE = timedelta(minutes=6)
_GOOGLE_KEY = "GOOGLE_SERVICE_ACCOUNT_KEY"
# These are the keys of an Azure Secret, each with obstore's names for it and for its kind.
_AZURE_KEYS = {
    "AZURE_STORAGE_ACCOUNT_KEY": ("account_key", "access_key"),
    "AZURE_STORAGE_SAS_TOKEN": ("sas_key", "sas_token"),
}


def connect(place: Place) -> Client:
    return {"s3": _amazon, "gs": _google, "az": _azure}[place.scheme](place)


def _amazon(place: Place) -> Client:
    """Take the keys, the address and the region from botocore.

    obstore reads no profile and follows no redirect to another region. botocore therefore makes one request, and
    obstore sends the rest to where that one ended.
    """
    from botocore import config, exceptions, session

    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    own, aws = [credentials.variable(place, name) for name in names], session.Session()
    found: dict[str, str] = {}

    def note(request: Any, region_name: str, **_: Any) -> None:
        region = request.context.get("signing", {}).get("region", region_name)  # a redirect changes only the former
        found.update(region=region, endpoint=request.url.partition("?")[0].rstrip("/"))

    def current_keys() -> Any:
        key, secret, token = aws.get_credentials().get_frozen_credentials()[:3]
        until = datetime.now(UTC) + _AWS_KEY_LIFE
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": until}

    if all(own[:2]):
        aws.set_credentials(*own)
    elif any(own[:2]):
        raise credentials.refusal(place, "the Secret must hold AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    try:
        patience = config.Config(retries={"mode": "standard", "max_attempts": 3}, connect_timeout=10)
        client = aws.create_client("s3", place.s3.region, endpoint_url=place.s3.endpoint, config=patience)
        client.meta.events.register("before-sign.s3.ListObjectsV2", note)
        with contextlib.suppress(exceptions.ClientError):  # one who may not list the bucket may still read an object
            client.list_objects_v2(Bucket=place.name, Prefix=f"{place.path.strip('/')}/".lstrip("/"), MaxKeys=1)
        current_keys()
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.CredentialRetrievalError) as error:
        raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{place}: {error}") from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        if getattr(error, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 429:
            raise Diagnosed(Reason.STORAGE_UNREACHABLE, f"{place}: {error}") from None
        raise credentials.refusal(place, str(error)) from None
    bundle = aws.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    settings: Any = found | {"aws_endpoint_url_s3": found["endpoint"]}
    return S3Store(
        place.name,
        config=settings,
        virtual_hosted_style_request=True,  # this tells obstore that the endpoint already names the bucket
        disable_bulk_delete=True,  # Google's S3 mode lacks it
        s3_express=place.name.endswith("--x-s3"),
        credential_provider=current_keys,
        client_options=_HTTP | ({"root_certificate": Path(bundle).read_bytes()} if bundle else {}),
        retry_config=_RETRIES,
    )


def _google(place: Place) -> Client:
    key = credentials.variable(place, _GOOGLE_KEY)
    _require_keys(place, bool(key), _GOOGLE_KEY)
    settings = _given(service_account_key=key, base_url=(place.gcs.endpoint or "").rstrip("/"))
    return GCSStore(place.name, config=settings, client_options=_HTTP, retry_config=_RETRIES)


def _azure(place: Place) -> Client:
    account = place.azure.account or credentials.variable(place, AZURE_ACCOUNT_VARIABLE)
    if not (account := account or os.environ.get(AZURE_ACCOUNT_VARIABLE, "").strip()):
        message = f"is required, as neither a Secret nor the pod's variables set {AZURE_ACCOUNT_VARIABLE}"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.{place.field}.azure.account: {message}")
    settings = _given(account_name=account, endpoint=place.azure.endpoint)
    for variable, (name, kind) in _AZURE_KEYS.items():
        if key := credentials.variable(place, variable):
            settings |= {name: key, "credential_type": kind}  # or the pod's identity would come before a SAS token
    _require_keys(place, "credential_type" in settings, " or ".join(_AZURE_KEYS))
    return AzureStore(place.name, config=settings, client_options=_HTTP, retry_config=_RETRIES)


def _require_keys(place: Place, has_them: bool, wanted: str) -> None:
    """Refuse a Secret whose keys have other names, which would leave the pod's identity to be used in silence."""
    if not has_them and credentials.has_secret(place):
        raise credentials.refusal(place, f"the Secret must hold {wanted}")


def _given(**settings: str | None) -> Any:
    return {name: value for name, value in settings.items() if value}
