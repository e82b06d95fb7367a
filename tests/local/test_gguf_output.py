"""A job's gguf/: it serves the trained model, and is made again whenever it is absent, damaged or stale."""

import json
import shutil

import pytest

from tests.support import base_gguf, jobs, models, released_outputs
from tests.support.llama_servers import LlamaCpp, Ollama

GGUF = {"formats": ["gguf"]}
QUESTION = "The photo app is very slow to load. No rush."


def with_an_untrained_stop(folder, **changes):
    """The trainer must then train the rows of the chat's markers."""
    model = base_gguf.load(models.write_tiny_model(folder, initializer_range=0.2, eos_token_id=1, **changes))
    for table in (model.get_input_embeddings(), model.lm_head):
        table.weight.data[:2] = 0
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return with_an_untrained_stop(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def converting(training, stored):
    def make(folder, **spec):
        job = training(folder, model={"uri": f"file://{stored}"}, training={"epochs": 16, "learningRate": 0.02})
        return jobs.merged(job, {"spec": jobs.merged({"output": GGUF}, spec)})

    return make


@pytest.fixture(scope="module")
def finished(converting, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    status = jobs.run(converting(folder / "out"), folder)
    assert (status["phase"], status.library_warnings) == ("Succeeded", [])
    return folder / "out"


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def files_in(output):
    return {path.name: path.read_bytes() for path in output.glob("gguf/*")}


def test_llama_cpp_and_ollama_give_the_answer_that_peft_gives(output, stored):
    assert json.loads((output / "adapter/adapter_config.json").read_text())["trainable_token_indices"]
    expected = models.answer_of(output / "adapter", QUESTION, stored)
    assert expected.endswith("<end>")
    with LlamaCpp(base_gguf.write(stored, output / "base.gguf"), output / "gguf/adapter.gguf") as server:
        tokens = models.tiny_tokenizer().encode(f"<start>user\n{QUESTION}<end>\n<start>assistant\n")
        assert server.complete(tokens, 0, n_predict=40)["content"] + "<end>" == expected
    with Ollama(output) as ollama:
        ollama.create("tuned", output / "gguf/Modelfile")
        answer = ollama.chat("tuned", [{"role": "user", "content": QUESTION}])
    assert (answer["message"]["content"] + "<end>", answer["done_reason"]) == (expected, "stop")


@pytest.mark.long
def test_the_job_tells_once_what_the_original_weights_cost(converting, tmp_path):
    coarse, output = models.write_tiny_model(tmp_path / "coarse", initializer_range=0.6), tmp_path / "out"
    for _ in range(2):
        status = jobs.run(converting(output, model={"uri": f"file://{coarse}"}), tmp_path)
        (warning,) = status["result"]["warnings"]
        loss = jobs.report_in(output)["exportChecks"]["originalLoss"]
        assert warning.startswith(f"gguf/adapter.gguf has a loss on the original weights of {loss:.4f}, where")
        never_written(output)


@pytest.mark.long
@pytest.mark.parametrize("name", ["training", "experts"])
def test_an_output_of_an_older_release_gets_it_too(tmp_path, name):
    released = jobs.ROOT / "tests/support/released" / name
    status, output = released_outputs.run_on_a_copy(released, tmp_path, output=GGUF)
    assert (status["phase"], "fromStep" in status["attempts"][0], len(files_in(output))) == ("Succeeded", False, 2)


@pytest.mark.long
def test_an_older_outputs_merged_model_stays_what_it_was(converting, output):
    job = converting(output, output={"merge": True, "mergeInto": "original"})
    jobs.run(job, output.parent)
    never_written(output)
    (output / "report.json").write_text(json.dumps(jobs.report_in(output) | {"exportChecks": None}))
    assert jobs.run(job, output.parent)["phase"] == "Succeeded"
    assert (jobs.report_in(output)["exportChecks"]["mergedInto"], len(files_in(output))) == ("original", 2)


def never_written(output):
    shutil.rmtree(output / "gguf")
    document = json.loads((output / "checksums.json").read_text())
    del document["results"]["gguf"]
    (output / "checksums.json").write_text(json.dumps(document))


def zeroed(output):
    (path := output / "gguf/adapter.gguf").write_bytes(path.read_bytes()[:-64] + bytes(64))


def zeroed_without_checksums(output):
    zeroed(output)
    (output / "checksums.json").unlink()


@pytest.mark.parametrize(
    "change",
    [never_written, *(pytest.param(each, marks=pytest.mark.long) for each in (zeroed, zeroed_without_checksums))],
)
def test_a_finished_output_gets_it_again_without_training(converting, finished, output, change):
    change(output)
    status = jobs.run(converting(output), output.parent)
    assert (status["phase"], "fromStep" in status["attempts"][0]) == ("Succeeded", False)
    assert (sorted(files_in(output)), files_in(output) == files_in(finished)) == (["Modelfile", "adapter.gguf"], True)
    assert jobs.report_in(output)["exportChecks"]["originalLoss"] > 0


@pytest.mark.parametrize("lost", [[], pytest.param(["checksums.json"], marks=pytest.mark.long)])
def test_it_goes_with_its_adapter_and_a_users_file_stays(converting, output, lost):
    for name in ("report.json", *lost):
        (output / name).unlink()
    (output / "gguf/base.gguf").write_text("mine")
    assert jobs.run(converting(output, output={"formats": None}), output.parent)["phase"] == "Succeeded"
    assert files_in(output) == {"base.gguf": b"mine"}


@pytest.mark.long
def test_a_users_file_that_it_would_remove_is_a_conflict(converting, output):
    (output / "gguf/base.gguf").write_text("mine")
    failure = jobs.run(converting(output), output.parent)["failure"]
    assert (failure["reason"], "gguf/base.gguf" in failure["message"]) == ("OutputConflict", True)


DAMAGE = """
import gguf

write = gguf.GGUFWriter.write_tensor_data
gguf.GGUFWriter.write_tensor_data = lambda self, tensor: write(self, tensor[::-1].copy())
"""


@pytest.mark.long
def test_a_file_that_is_damaged_as_it_is_written_fails_and_is_never_shown(converting, output, tmp_path):
    never_written(output)
    (tmp_path / "sitecustomize.py").write_text(DAMAGE)
    job = converting(output, pod={"env": [{"name": "PYTHONPATH", "value": str(tmp_path)}]})
    failure = jobs.run(job, tmp_path, warm=False)["failure"]
    assert (failure["reason"], "gguf/ is not the model that was trained" in failure["message"]) == (
        "ExportDamaged",
        True,
    )
    assert files_in(output) == {}


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["fsdp", "zero3"])
def test_a_sharded_job_that_also_merges_writes_it_too(converting, tmp_path, strategy):
    spec = {"distributed": {"pods": 2, "strategy": strategy}, "training": {"epochs": 1}}
    job = converting(tmp_path / "out", output={"merge": True, "mergeInto": "dequantized"}, **spec)
    assert jobs.run(job, tmp_path)["phase"] == "Succeeded"
    found = jobs.report_in(tmp_path / "out")["exportChecks"]
    assert found["mergedLoss"] == pytest.approx(found["adapterLoss"], rel=1e-3)
    assert (found["originalLoss"] != found["adapterLoss"], len(files_in(tmp_path / "out"))) == (True, 2)


def test_rows_that_a_tied_model_needs_are_refused_before_the_first_step(converting, tmp_path):
    tied = with_an_untrained_stop(tmp_path / "tied", tie_word_embeddings=True)
    failure = jobs.run(converting(tmp_path / "out", model={"uri": f"file://{tied}"}), tmp_path)["failure"]
    assert (failure["reason"], "must train, of <end>, <start>" in failure["message"]) == ("InvalidSpec", True)
    assert not (tmp_path / "out/checkpoints").exists()
