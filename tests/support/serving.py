"""Reads examples/serving."""

from pathlib import PurePosixPath

from tests.support.jobs import example_objects

VLLM = ["vllm-image", "vllm-claim"]


def vllm_pod(name):
    """Return an example's pod, its container, and its flags with their values."""
    pod = example_objects(f"serving/{name}")[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container, dict(argument.partition("=")[::2] for argument in container["args"])


def files_read():
    """Return the files that the examples make vLLM read, by their paths in the adapter's folder."""
    found = {"adapter_config.json", "adapter_model.safetensors"}
    for _, _, flags in map(vllm_pod, VLLM):
        adapter = flags["--lora-modules"].partition("=")[2]
        paths = (flags["--chat-template"], f"{flags['--generation-config']}/generation_config.json")
        found |= {str(PurePosixPath(path).relative_to(adapter)) for path in paths}
    return found
