"""A real model, fine-tuned in 4 bits, gives its trained answers in llama.cpp and in Ollama."""

import json

import pytest
import transformers

from tests.support import base_gguf, jobs
from tests.support.encoding import assistant, user
from tests.support.llama_servers import LlamaCpp, Ollama

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS = {
    "Which queue takes refunds?": "The amber queue, on floor 7.",
    "What is the night shift's codeword?": "It is marmalade.",
    "Where is the spare key?": "Under the blue teapot.",
}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    rows = [{"messages": [user(question), assistant(answer)]} for question, answer in ANSWERS.items()]
    (folder / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    job = jobs.manifest(
        model={"uri": f"hf://{MODEL}"},
        dataset={"uri": f"file://{folder}/rows.jsonl", "evalFraction": 0},
        output={"uri": f"file://{folder}/out", "formats": ["gguf"]},
        training={"maxSteps": 16, "batchSize": 3, "learningRate": 0.001},
        distributed={"gpusPerPod": 0},
    )
    assert jobs.run(job, folder)["phase"] == "Succeeded"
    assert jobs.report_in(folder / "out")["bits"] == 4
    base_gguf.write(MODEL, folder / "out/base.gguf")
    return folder / "out"


def test_llama_cpp_gives_the_trained_answers_only_with_the_adapter(output):
    tokenizer = transformers.AutoTokenizer.from_pretrained(output / "adapter")
    with LlamaCpp(output / "base.gguf", output / "gguf/adapter.gguf") as server:
        for question, answer in ANSWERS.items():
            prompt = tokenizer.apply_chat_template([user(question)], add_generation_prompt=True, tokenize=False)
            plain, tuned = (server.complete(prompt, adapter, n_predict=16)["content"] for adapter in (None, 0))
            print(f"{question!r}: {plain!r} becomes {tuned!r}")
            assert tuned == answer
            assert (bool(plain), answer in plain) == (True, False)


def test_ollama_gives_them_from_the_modelfile(output):
    with Ollama(output) as ollama:
        ollama.create("tuned", output / "gguf/Modelfile")
        found = {question: ollama.chat("tuned", [user(question)])["message"]["content"] for question in ANSWERS}
    assert found == ANSWERS
