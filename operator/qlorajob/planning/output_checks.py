"""Checks that the output's images and formats can be written, as far as the spec alone tells."""

from collections.abc import Iterator

from qlorajob.api.locations import Oci, Output
from qlorajob.api.spec import Spec
from qlorajob.planning.findings import Finding

_ADVICE = "leave it out, or set spec.output.merge in place of that format and convert merged/ with llama.cpp"


def check(spec: Spec) -> Iterator[Finding]:
    """Yield every such finding."""
    if spec.output and not spec.script:
        yield from _images(spec.output)
        if "gguf" in (spec.output.formats or ()):
            yield from _gguf(spec)


def _images(output: Output) -> Iterator[Finding]:
    for index, copy in enumerate(output.publish):
        path, settings = f"spec.output.publish[{index}]", copy.oci or Oci()
        if not copy.uri.startswith("oci://"):
            yield from [Finding(f"{path}.oci", "has no effect, as the URI is not oci://")] * bool(copy.oci)
            continue
        if copy.uri in (earlier.uri for earlier in output.publish[:index]):
            yield Finding(f"{path}.uri", "is used twice: give each image its own tag")
        if copy.token_secret:
            yield Finding(f"{path}.tokenSecret", "has no effect on a registry: use oci.credentialsSecret")
        if settings.result == "merged" and not output.merge:
            yield Finding(f"{path}.oci.result", "is merged, which needs spec.output.merge to be true")
        if copy.uri in (settings.base_image, f"oci://{settings.base_image}"):
            yield Finding(f"{path}.oci.baseImage", "is the image that the job replaces: publish under another tag")


def _gguf(spec: Spec) -> Iterator[Finding]:
    """Yield a finding for each setting that trains more than LoRA's two matrices, which are all that GGUF takes."""
    beyond_lora = {
        "lora.dora": (spec.lora.dora, "DoRA's magnitudes"),
        "lora.modulesToSave": (spec.lora.modules_to_save, "layers that are trained whole"),
        "model.addTokens": (spec.model and spec.model.add_tokens, "added tokens"),
    }
    for field, (value, what) in beyond_lora.items():
        if value:
            problem = f"spec.output.formats has gguf, and a GGUF adapter cannot hold {what}"
            yield Finding(f"spec.{field}", f"{problem}: {_ADVICE}", depends_on="output")
