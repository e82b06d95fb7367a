"""llama.cpp's and Ollama's real servers, on loopback, with nothing of the host's settings."""

import contextlib
import json
import subprocess
import time
import urllib.request

import pytest
import torch

from tests.support.cluster import free_ports
from tests.support.jobs import ROOT

PROGRAMS = ROOT / ".cache/serving/bin"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _LoopbackServer(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        if not PROGRAMS.is_dir():
            pytest.skip("llama.cpp and Ollama are not installed: run make test-host")
        (self.port,), self.folder = free_ports(1), folder
        self.variables = {"HOME": str(folder), "OMP_NUM_THREADS": "1"}

    def start(self, program, *arguments):
        log = self.folder / f"{program}-{self.port}.log"
        with log.open("w") as file:
            command = [PROGRAMS / program, *map(str, arguments)]
            process = self.enter_context(subprocess.Popen(command, stdout=file, stderr=file, env=self.variables))
        self.callback(process.terminate)
        while process.poll() is None:
            with contextlib.suppress(OSError):
                return self.ask(self.READY)
            time.sleep(0.02)
        raise RuntimeError(log.read_text()[-3000:])

    def ask(self, path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", data, {"Content-Type": "application/json"}
        )
        with _DIRECT.open(request, timeout=120) as response:
            return json.load(response)


class LlamaCpp(_LoopbackServer):
    """Serves a base model. A request chooses one of the adapters by its number, or none."""

    READY = "/health"

    def __init__(self, base, *adapters):
        super().__init__(base.parent)
        self._count = len(adapters)
        exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
        small = ["--threads", 1, "--ctx-size", 256, "--parallel", 1, "--no-warmup", "--fit", "off", "--cache-ram", 0]
        loras = [part for each in adapters for part in ("--lora", each)]
        self.start(
            "llama-server", "--offline", "--host", "127.0.0.1", "--port", self.port, "-m", base, *loras, *exact, *small
        )

    def complete(self, prompt, adapter=None, **options):
        scales = [{"id": number, "scale": float(number == adapter)} for number in range(self._count)]
        return self.ask(
            "/completion", {"prompt": prompt, "lora": scales, "temperature": 0, "cache_prompt": False, **options}
        )

    def log_probs(self, tokens, adapter=None, size=512):
        """Of each token of the vocabulary as the next one."""
        # It reports nothing for a token that is a part of a character, so it is made to choose another.
        answer = self.complete(tokens, adapter, n_predict=1, n_probs=size, logit_bias=[[40, 1000]])
        found = {each["id"]: each["logprob"] for each in answer["completion_probabilities"][0]["top_logprobs"]}
        return torch.tensor([found[token] for token in range(size)])


class Ollama(_LoopbackServer):
    READY = "/api/version"

    def __init__(self, folder):
        super().__init__(folder)
        self.variables |= {"OLLAMA_HOST": f"127.0.0.1:{self.port}", "OLLAMA_MODELS": str(folder / "models")}
        self.variables |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_GO_TEMPLATE": "1", "OLLAMA_CONTEXT_LENGTH": "512"}
        # Its search path would find llama.cpp's library of the same name, with which it crashes.
        self.variables["LD_PRELOAD"] = str(PROGRAMS.parent / "lib/ollama/libggml-base.so.0")
        self.start("ollama", "serve")

    def create(self, name, modelfile):
        # Ollama would take a FROM that is no file for a name, and pull it.
        assert (modelfile.parent.parent / "base.gguf").is_file()
        assert "\nFROM ../base.gguf\n" in modelfile.read_text()
        command = [PROGRAMS / "ollama", "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    def chat(self, name, messages, **more):
        options = {"temperature": 0, "repeat_penalty": 1, "num_predict": 24, "num_thread": 1}
        return self.ask("/api/chat", {"model": name, "messages": messages, "stream": False, "options": options, **more})

    def prompt(self, name, messages):
        return self.chat(name, messages, _debug_render_only=True, truncate=False)["_debug_info"]["rendered_template"]
