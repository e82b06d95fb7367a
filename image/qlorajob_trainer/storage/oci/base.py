"""Reads the image that goes under a result, for each platform that the result is published for."""

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from qlorajob.api import uri
from qlorajob.api.plan import Place
from qlorajob_trainer.storage.oci.layers import Blob
from qlorajob_trainer.storage.oci.repository import ImageRepository

TAR_LAYER = "application/vnd.oci.image.layer.v1.tar"
_ARCHITECTURES = ("amd64", "arm64")
_MOST_LAYERS = 24
_OCI_TYPE_OF = {"application/vnd.docker.image.rootfs.diff.tar.gzip": f"{TAR_LAYER}+gzip"}
# The entry point is not among them, since KServe gives a modelcar its command as arguments.
_KEPT_SETTINGS = ("Env", "User")


@dataclass(frozen=True)
class ImageLayer:
    blob: Blob
    diff_id: str
    """The digest of the archive without its compression."""
    media_type: str = TAR_LAYER
    title: str | None = None


@dataclass(frozen=True)
class BaseImage:
    """One platform's part of a base image. Without layers it is `scratch`."""

    platform: dict[str, str]
    layers: list[ImageLayer] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)


@contextlib.contextmanager
def opened(target: Place) -> Iterator[list[BaseImage]]:
    """Yield what lies under a copy's image on each platform. The layers can be read until the context ends."""
    if not target.oci.base_image:
        yield [BaseImage({"architecture": name, "os": "linux"}) for name in _ARCHITECTURES]
        return
    named = uri.parse_image(target.oci.base_image)
    settings = target.oci if named.name == target.name else target.oci.model_copy(update={"plain_http": None})
    place = target.model_copy(update=vars(named) | {"oci": settings})
    with contextlib.closing(ImageRepository(place, "pull")) as source:
        try:
            found = [_read(source, manifest) for manifest in _manifests(source)]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise source.invalid("it is not a container image, or the host is not that of a registry's API") from None
        if not (usable := [each for each in found if _is_wanted(each.platform)]):
            raise source.invalid(f"it has no image for Linux on {' or '.join(_ARCHITECTURES)}")
        if (count := max(len(each.layers) for each in usable)) > _MOST_LAYERS:
            raise source.invalid(f"it has {count} layers, and a base image may have {_MOST_LAYERS}")
        yield usable


def _manifests(source: ImageRepository) -> list[Any]:
    """Return the image's manifest, or those in its index that are for a wanted platform."""
    top = json.loads(source.get_manifest(source.place.revision or ""))
    if "manifests" not in top:
        return [top]
    entries = (entry for entry in top["manifests"] if _is_wanted(entry.get("platform", {})))
    return [json.loads(source.get_manifest(entry["digest"])) for entry in entries]


def _is_wanted(platform: dict[str, str]) -> bool:
    return platform.get("os") == "linux" and platform.get("architecture") in _ARCHITECTURES


def _read(source: ImageRepository, manifest: Any) -> BaseImage:
    config = json.loads(source.get_blob(manifest["config"]["digest"]))
    layers = [
        ImageLayer(
            Blob(layer["digest"], layer["size"], functools.partial(source.read_blob, layer["digest"])),
            diff_id,
            _OCI_TYPE_OF.get(layer["mediaType"], layer["mediaType"]),
        )
        for layer, diff_id in zip(manifest["layers"], config["rootfs"]["diff_ids"], strict=True)
    ]
    platform = {key: config[key] for key in ("architecture", "os", "variant") if config.get(key)}
    settings = {key: value for key, value in (config.get("config") or {}).items() if key in _KEPT_SETTINGS}
    return BaseImage(platform, layers, settings)
