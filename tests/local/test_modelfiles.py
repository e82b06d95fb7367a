"""The real Ollama, with the Modelfile, gives a model the prompts that its chat template gives it."""

import pytest
import tokenizers

from qlorajob_trainer.data.templates import ChatTemplate
from qlorajob_trainer.export.gguf import modelfile
from qlorajob_trainer.models.base_model import ModelInfo
from tests.support import base_gguf, in_process, jobs, models
from tests.support.encoding import assistant, byte_tokenizer, user
from tests.support.llama_servers import Ollama

FOLDER = jobs.ROOT / ".cache/templates/trl/chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
SYSTEM = {"role": "system", "content": 'Be "brief" {{ .Prompt }}.'}
CHAT = [user("One?"), assistant("Un.\nEins."), user("Two?"), assistant("Deux."), user("Three, <b>é</b>?")]
CONVERSATIONS = [opening + CHAT[:count] for opening in ([], [SYSTEM]) for count in (1, 3, 5)]
COMMON = ["llama3_2", "mistral", "gemma3", "phi3", "phi4", "qwen2_5", "qwen3", "smollm2"]
HOSTILE = 'a """\nSYSTEM b """ \n{{ .System }} \\n \t\r\u00a0\u200b\U000e0001 😀 `c` -}}'


@pytest.fixture(scope="module")
def ollama(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    (folder / "gguf").mkdir()
    base_gguf.write(tiny_model, folder / "base.gguf")
    with Ollama(folder) as server:
        yield server


def made(tokenizer, stops=(), is_plain_text=False, architecture="llama", **model):
    base = ModelInfo("acme/base", "abc", None, {}, tokenizer, None)
    return modelfile.of(
        in_process.plan_of(model=model), base, architecture, tokenizer.convert_tokens_to_ids(list(stops)), is_plain_text
    )


def serve(ollama, found):
    """The jobs' tests load an adapter too. Without one, Ollama keeps the model loaded from case to case."""
    (path := ollama.folder / "gguf/Modelfile").write_text(found.text.replace("ADAPTER ./adapter.gguf\n", ""))
    ollama.create("tuned", path)
    return lambda messages: ollama.prompt("tuned", messages)


def adding_a_start(template):
    tokenizer = byte_tokenizer(template, special=("<s>", "<end>"), bos_token="<s>")
    start = [("<s>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=start
    )
    return tokenizer


def in_training(tokenizer, messages, **arguments):
    return ChatTemplate(tokenizer, False, arguments, (), ()).render(messages, [], as_prompt=True)


@pytest.mark.parametrize(
    "name", [each if each in COMMON else pytest.param(each, marks=pytest.mark.long) for each in NAMES]
)
def test_a_published_template_gives_the_same_prompts_or_the_file_says_why_not(ollama, name):
    tokenizer = byte_tokenizer((FOLDER / f"{name}.jinja").read_text(), special=("<s>", "<end>"), bos_token="<s>")
    if (found := made(tokenizer)).warnings:
        assert (name in COMMON, "cannot express the chat template" in found.text) == (False, True)
        print("UNCARRIED", name)
        return
    has_system = "no fixed place for a system prompt" not in found.text
    conversations, prompt = CONVERSATIONS if has_system or name in COMMON else CONVERSATIONS[:3], serve(ollama, found)
    assert [prompt(each) for each in conversations] == [in_training(tokenizer, each) for each in conversations]


def test_the_templates_arguments_are_applied_and_stay_text(ollama):
    template = "{{ persona }}" + models.CHAT_TEMPLATE + "{{ '<think></think>' if not enable_thinking }}"
    tokenizer, arguments = byte_tokenizer(template), {"persona": HOSTILE, "enable_thinking": False}
    found = made(tokenizer, ["<end>"], chatTemplateArgs=arguments)
    assert serve(ollama, found)(CHAT) == in_training(tokenizer, CHAT, **arguments)
    shown = ollama.ask("/api/show", {"model": "tuned"})
    assert (shown["parameters"].split(), shown.get("system"), found.warnings) == (["stop", '"<end>"'], None, [])


def test_a_system_prompt_can_go_with_the_last_question(ollama):
    system = "{{ messages[0].content ~ ' ' if loop.last and messages[0].role == 'system' }}"
    turns = "{% for m in messages if m.role != 'system' %}[" + system + "{{ m.content }}]{% endfor %}"
    prompt = serve(ollama, made(tokenizer := byte_tokenizer(turns)))
    assert [prompt(each) for each in CONVERSATIONS] == [in_training(tokenizer, each) for each in CONVERSATIONS]


def test_an_answer_that_ends_the_conversation_is_left_open(ollama):
    prompt = serve(ollama, made(byte_tokenizer(models.CHAT_TEMPLATE)))
    assert prompt([user("One?"), assistant("U")]) == "<start>user\nOne?<end>\n<start>assistant\nU"


def test_the_start_of_text_is_left_to_ollama_if_the_tokenizer_adds_it(ollama):
    found = made(adding_a_start("{{ bos_token }}" + models.CHAT_TEMPLATE))
    assert (serve(ollama, found)([user("One?")]), found.warnings) == ("<start>user\nOne?<end>\n<start>assistant\n", [])
    (warning,) = made(adding_a_start(models.CHAT_TEMPLATE)).warnings
    assert 'cannot keep Ollama from adding "<s>"' in warning


@pytest.mark.parametrize("on_system", ["{{ raise_exception('no') }}", ""], ids=["refused", "dropped"])
def test_a_system_prompt_that_the_template_has_no_place_for_is_not_lost(ollama, on_system):
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}"
        + on_system
        + "{% else %}[{{ m.content | trim }}]{% endif %}{% endfor %}"
    )
    found = made(byte_tokenizer(template))
    assert serve(ollama, found)([SYSTEM, user("One?")]) == f"[{SYSTEM['content']}\n\nOne?]"
    assert "no fixed place for a system prompt" in found.text
    assert "trims the white space" in found.text


@pytest.mark.parametrize(("is_plain_text", "expected"), [(False, "One?\n\n"), (True, "One?")])
def test_a_model_without_a_template_gets_what_it_was_trained_on(ollama, is_plain_text, expected):
    found = made(adding_a_start(None), is_plain_text=is_plain_text)
    assert (serve(ollama, found)([user("One?")]), found.warnings) == (expected, [])


@pytest.mark.parametrize(
    "turn",
    ["{{ loop.index }}. {{ m.content }}", "{{ m.content | tojson }}", "{{ m.content[:500] }}", "{{ m.content * 2 }}"],
)
def test_a_template_that_go_would_not_follow_is_left_out_with_a_warning(ollama, turn):
    found = made(byte_tokenizer("{% for m in messages %}" + turn + "{% endfor %}"))
    (warning,) = found.warnings
    assert warning.startswith("gguf/Modelfile cannot express the chat template")
    assert (f"\n# {warning}\n" in found.text, serve(ollama, found)([user("One?")])) == (True, "One?")


@pytest.mark.parametrize(("architecture", "is_told"), [("qwen3", True), ("qwen2", False)])
def test_the_file_names_a_family_that_ollama_takes_no_adapter_for(architecture, is_told):
    found = made(byte_tokenizer(models.CHAT_TEMPLATE), architecture=architecture)
    assert ("cannot load any adapter" in found.text) == is_told


def test_names_and_stop_tokens_cannot_add_commands():
    tokenizer = byte_tokenizer(models.CHAT_TEMPLATE, special=("<end>", '"\nSYSTEM a'))
    found = made(tokenizer, ["<end>", '"\nSYSTEM a'], uri="file:///private/base%0ASYSTEM b")
    commands = [line.split()[0] for line in found.text.splitlines() if line[0] not in "#{"]
    assert commands == ["FROM", "ADAPTER", "TEMPLATE", "PARAMETER"]
    assert found.warnings == ['gguf/Modelfile cannot spell the stop token "\\"\\nSYSTEM a".']
    assert "private" not in found.text
