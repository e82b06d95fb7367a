"""Checks that the adapter can be written in `spec.output.formats`, as far as the spec alone tells."""

from collections.abc import Iterator

from qlorajob.api.spec import Spec
from qlorajob.planning.findings import Finding

_ADVICE = "leave it out, or set spec.output.merge in place of that format and convert merged/ with llama.cpp"


def check(spec: Spec) -> Iterator[Finding]:
    """Yield a finding for each setting that trains more than LoRA's two matrices, which are all that GGUF takes."""
    if spec.script or not (spec.output and "gguf" in (spec.output.formats or ())):
        return
    beyond_lora = {
        "lora.dora": (spec.lora.dora, "DoRA's magnitudes"),
        "lora.modulesToSave": (spec.lora.modules_to_save, "layers that are trained whole"),
        "model.addTokens": (spec.model and spec.model.add_tokens, "added tokens"),
    }
    for field, (value, what) in beyond_lora.items():
        if value:
            problem = f"spec.output.formats has gguf, and a GGUF adapter cannot hold {what}"
            yield Finding(f"spec.{field}", f"{problem}: {_ADVICE}", depends_on="output")
