"""Builds a result's image and pushes it.

It is an ordinary image and not an OCI artifact, because containerd mounts only what has an image's config and tar
layers. The tag names an index, so that nodes of either architecture can pull it. They share the result's layers.
"""

import contextlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args

from qlorajob.api.locations import OutputFormat
from qlorajob.api.plan import Place
from qlorajob_trainer.storage.oci import base, layers
from qlorajob_trainer.storage.oci.base import BaseImage, ImageLayer
from qlorajob_trainer.storage.oci.layers import Blob
from qlorajob_trainer.storage.oci.repository import INDEX, MANIFEST, ImageRepository

MODEL_FOLDER = "models"
"""KServe looks for the model here."""
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYERS_AT_ONCE = 4
# These whiteouts hide any model in the base image, whose files would mix with the result's.
_WHITEOUTS: layers.Members = {f".wh.{folder}": None for folder in (MODEL_FOLDER, *get_args(OutputFormat))}


def require_access(place: Place) -> None:
    """Fail unless the repository may be written, and any base image is one that can be read and used."""
    with contextlib.closing(ImageRepository(place, "push")) as repository, base.opened(place):
        repository.try_upload()
        if digest := repository.digest_of(place.revision or ""):
            print(f"qlorajob: {place} is {digest} now, so another result needs a registry that lets tags move")


def push(place: Place, files: dict[str, Path], check: Callable[[], None]) -> str:
    """Push files as an image, and return its digest. The tag is written last, and only if `check` does not raise."""
    with (
        contextlib.closing(ImageRepository(place, "push")) as repository,
        base.opened(place) as bases,
        ThreadPoolExecutor(_LAYERS_AT_ONCE) as pool,
    ):
        archives = enumerate(pool.map(layers.packed, layers.split(files)), 1)
        # The titles let `oras pull` save the layers as files.
        ours = [ImageLayer(blob, blob.digest, title=f"layer-{number}.tar") for number, blob in archives]
        if place.oci.base_image:
            ours.insert(0, ImageLayer(whiteouts := layers.packed(_WHITEOUTS), whiteouts.digest))
        blobs = {layer.blob.digest: layer.blob for each in bases for layer in (*each.layers, *ours)}.values()
        for number, (blob, is_sent) in enumerate(zip(blobs, pool.map(repository.put_blob, blobs), strict=True), 1):
            outcome = "was sent" if is_sent else "is there already"
            print(f"qlorajob: layer {number} of {len(blobs)} ({blob.size / 2**20:,.1f} MiB) {outcome}")
        manifests = [_push_manifest(repository, each, [*each.layers, *ours]) for each in bases]
        index = _encode({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
        check()
        repository.put_manifest(place.revision or "", INDEX, index)
    return Blob.holding(index).digest


def _push_manifest(repository: ImageRepository, under: BaseImage, stack: list[ImageLayer]) -> dict[str, Any]:
    """Push one platform's config and manifest, and return its entry in the index."""
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in stack]}
    described = under.platform | {"created": "1970-01-01T00:00:00Z", "config": under.settings, "rootfs": rootfs}
    repository.put_blob(config := Blob.holding(_encode(described)))
    entries = [_descriptor(layer.media_type, layer.blob, layer.title) for layer in stack]
    content = _encode(
        {"schemaVersion": 2, "mediaType": MANIFEST, "config": _descriptor(_CONFIG, config), "layers": entries}
    )
    repository.put_manifest((manifest := Blob.holding(content)).digest, MANIFEST, content)
    return _descriptor(MANIFEST, manifest) | {"platform": under.platform}


def _descriptor(media_type: str, blob: Blob, title: str | None = None) -> dict[str, Any]:
    annotations = {"annotations": {"org.opencontainers.image.title": title}} if title else {}
    return {"mediaType": media_type, "digest": blob.digest, "size": blob.size} | annotations


def _encode(document: dict[str, Any]) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
