"""Turns the paths, URLs and hub names of a config into URIs."""

import posixpath
import re

from qlorajob.api import uri
from qlorajob.importing.draft import Draft
from qlorajob.importing.section import Section

CLAIM = "training"
_DATA_FILE = re.compile(r"(?i)\.(jsonl?|ndjson|csv|tsv|parquet|arrow|txt|xlsx)(\.(gz|bz2|xz|zst))?$")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_USUAL_FOLDER = re.compile(r"(data|datasets?|models?|out|outputs?|saves|checkpoints?|adapters?|workspace)(/|$)")
_PLACEHOLDER = re.compile(r"\$\{?\w|\{\{|<\w[^>]*>")
_LOGIN = re.compile(r"^([^/]*|[^/:]*:(?!\d+/)[^@]*)@")
_SCHEMES = {"gcs": "gs", "abfs": "az", "s3a": "s3"}


def is_data_file(path: str) -> bool:
    return bool(_DATA_FILE.search(path))


def is_on_hub(text: str, draft: Draft) -> bool:
    """Tell a hub's name from a relative path. The tools try the path first, which may be on another machine."""
    is_path = is_data_file(text) or _USUAL_FOLDER.match(text) or draft.files.exists(text)
    return bool(_HUB_NAME.fullmatch(text)) and not is_path


def of_model(section: Section, key: str, text: str, draft: Draft, revision: str | None = None) -> str:
    """Return the URI of a model or an adapter."""
    if is_on_hub(text := text.strip(), draft):
        return f"hf://{text}@{revision}" if revision and revision != "main" else f"hf://{text}"
    return of_path(section, key, text, draft)


def of_hub_dataset(name: str, revision: str | None = None, folder: str | None = None) -> str:
    revision = f"@{revision.replace('/', '%2F')}" if revision else ""
    return f"hf://{'datasets/' * ('/' in name)}{name}{revision}{f'/{folder}' if folder else ''}"


def of_path(section: Section, key: str, text: str, draft: Draft) -> str:
    """Return the URI of a URL or a path. A relative path goes to the claim, as a pod has no working folder."""
    if _PLACEHOLDER.search(text := text.strip()):
        section.refuse(key, "The path has a placeholder. Put the real path in its place.")
    if "://" in text:
        return _of_url(section, key, text, draft)
    path = posixpath.normpath(text.replace("\\", "/"))
    if path.startswith("/"):
        draft.ledger.check(
            "An absolute path became a file:// URI, which serves `qlorajob run`. For a cluster, copy the files to a "
            "claim or a bucket, and change the URI."
        )
        return f"file://{path}"
    draft.ledger.check(
        f"A relative path became one on the claim `{CLAIM}`. Copy the files to where the URI says, or give "
        f"`qlorajob run` the folder that {draft.tool} ran in, as --volume {CLAIM}=DIR."
    )
    within = re.sub(r"^([A-Za-z]:/|~/|\.$|(\.\.(/|$))+)", "", path)
    if within not in (path, ""):
        draft.ledger.check(f"{section.path}{key} leads out of the working folder, so only its end is kept.")
    return f"pvc://{CLAIM}/{within}"


def _of_url(section: Section, key: str, text: str, draft: Draft) -> str:
    scheme, _, rest = text.partition("://")
    scheme = _SCHEMES.get(scheme.lower(), scheme.lower())
    if scheme not in (*uri.BUCKET_SCHEMES, "https", "hf", "file", "pvc"):
        section.refuse(key, "A job reads from a claim, the hub, HTTPS, S3, GCS or Azure. Copy the files to one.")
    if scheme == "az":
        rest = re.sub(r"^([^/]*)@[^/]*", r"\1", rest)  # the account follows the container
    bare = _LOGIN.sub("", rest) if scheme != "hf" else rest
    if (bare := bare.partition("?")[0]) != rest:
        draft.ledger.check(
            f"{section.path}{key} has a login or a query, which is left out because it may be a credential. "
            "If the URL needs it, give the source a tokenSecret."
        )
    if scheme == "az":
        draft.extend("pod.envFrom", [{"secretRef": {"name": "azure-storage"}}])
        draft.ledger.check("Create the Secret azure-storage, with AZURE_STORAGE_ACCOUNT_NAME and any key in it.")
    return f"{scheme}://{bare}"
