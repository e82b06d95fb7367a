"""Every chat template that TRL ships, on five kinds of row, against what transformers renders for inference."""

import datetime
import re

import jinja2
import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.data.formats import Content
from tests.support import encoding, jobs
from tests.support.encoding import assistant, user

FOLDER = jobs.ROOT / ".cache/templates/trl/chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))

# By the start of a template's name: the tokens that end an answer and a call, and the tokenizer's end of text.
STOPS = {
    "cohere": ["<|END_OF_TURN_TOKEN|>"] * 3,
    "deepseek": ["<｜end▁of▁sentence｜>"] * 3,  # noqa: RUF001
    "gemma4_v2|gemma4_v6": ["<turn|>", "<turn|>", "<eos>"],
    "gemma4|diffusion_gemma": ["<turn|>", "<|tool_response>", "<eos>"],
    "gemma": ["<end_of_turn>", "<end_of_turn>", "<eos>"],
    "glm": ["<|user|>", "<|observation|>", "<|endoftext|>"],
    "gptoss": ["<|return|>", "<|call|>", "<|return|>"],
    "idefics|smolvlm": ["<end_of_utterance>"] * 3,
    "inkling": ["<|content_model_end_sampling|>"] * 2 + ["<|endoftext|>"],
    "laguna": ["</assistant>", "</assistant>", "<|endoftext|>"],
    "llama3": ["<|eot_id|>", "<|eot_id|>", "<|end_of_text|>"],
    "llava|mistral": ["</s>"] * 3,
    "muse": ["<|eot|>", "<|eot|>", "<|end_of_text|>"],
    "olmo3_instruct.*training": ["<|im_end|>", "<|im_end|>", "<|endoftext|>"],
    "olmo3": ["<|endoftext|>"] * 3,
    "phi3|phi4_mini": ["<|end|>", "<|end|>", "<|endoftext|>"],
    "lfm2|nemotron|phi4|qwen|smollm2": ["<|im_end|>", "<|im_end|>", "<|endoftext|>"],
}
TOOL = {
    "name": "weather",
    "description": "Looks the weather up.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}},
}
TOOLS = [{"type": "function", "function": TOOL}]


def call(*cities, **keys):
    functions = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    calls = [{"id": f"call0000{at}", "type": "function", "function": each} for at, each in enumerate(functions)]
    results = [
        {"role": "tool", "name": "weather", "tool_call_id": each["id"], "content": f"Drizzle{at}"}
        for at, each in enumerate(calls)
    ]
    return [assistant("", tool_calls=calls) | keys, *results]


def exchanges(count, thinks=False):
    thoughts = [{"reasoning_content": f"Thought{at}."} if thinks else {} for at in range(count)]
    return [turn for at in range(count) for turn in (user(f"Question{at}?"), assistant(f"Answer{at}.", **thoughts[at]))]


ROWS = {
    "single": exchanges(1),
    "multi": exchanges(4),
    "system": [{"role": "system", "content": "Policy."}, *exchanges(2)],
    "reasoning": exchanges(3, thinks=True),
    "tools": [user("Rain?"), *call("Lisbon"), assistant("Some."), *exchanges(1)],
    "two calls": [user("Rain?"), *call("Lisbon", "Oslo"), assistant("Some.")],
    "text beside a call": [user("Rain?"), *call("Lisbon", content="Checking."), assistant("Some.")],
    "reasoned call": [user("Rain?"), *call("Lisbon", reasoning_content="Ask."), assistant("Some.")],
}
SWITCHES = [{}, {"enable_thinking": True, "thinking": True}, {"enable_thinking": False, "thinking": False}]
CLOSED = re.compile(r"(</think>|<channel\|>)\s*$")


class Family:
    def __init__(self, name):
        self.source = (FOLDER / f"{name}.jinja").read_text()
        self.stop, self.call_stop, self.eos = next(stops for start, stops in STOPS.items() if re.match(start, name))
        tags = set(re.findall(r"<[^<>\s'\"{}]+>|\[/?[A-Z_]{4,}\]", self.source)) | {"<s>", self.stop, self.eos}
        self.tokenizer = encoding.byte_tokenizer(self.source, sorted(tags), self.eos, bos_token="<s>")

    def render(self, messages, tools, switches, as_prompt):
        """As a server does, which parses the reasoning out where the template has a key for it."""
        names = ("reasoning_content", "reasoning", "thinking")
        keyed = [m | dict.fromkeys(names, m["reasoning_content"]) if "reasoning_content" in m else m for m in messages]
        return _compile_jinja_template(self.source).render(
            messages=keyed,
            tools=tools or None,
            add_generation_prompt=as_prompt,
            strftime_now=datetime.datetime(2025, 1, 1).strftime,
            **{"bos_token": "<s>", "eos_token": self.eos, **switches},
        )

    def loses_part_of(self, row, tools, switches):
        try:
            for index in (at for at, message in enumerate(row) if message["role"] == "assistant"):
                prompt, whole = (self.render(row[: index + at], tools, switches, not at) for at in (0, 1))
                read = [m["content"] for m in row[:index] if m["role"] != "assistant"] + ["Looks the"] * bool(tools)
                if not all(text in prompt for text in read) or not all(text in whole for text in said_in(row[index])):
                    return True
                if "reasoning_content" in row[index] and CLOSED.search(prompt):
                    return True
        except (jinja2.TemplateError, TypeError):
            return True
        return False


def said_in(message):
    return [message["content"], *(each["function"]["arguments"]["city"] for each in message.get("tool_calls", ()))]


def faults_in(family, row, tools, switches, spans):
    indexes = [at for at, message in enumerate(row) if message["role"] == "assistant"]
    for index, (before, span) in zip(indexes, spans, strict=True):
        message, prompt = row[index], family.render(row[:index], tools, switches, True)
        stop, thought = family.call_stop if "tool_calls" in message else family.stop, message.get("reasoning_content")
        whole = family.render(row[: index + 1], tools, switches, False)
        others = [text for at, each in enumerate(row) if at != index for text in said_in(each) if text]
        turn = re.search(r"(<think>|<\|channel>thought)?\s*$", prompt)[0] + span
        checks = {
            "follows the generation prompt": before == prompt,
            "ends at its first stop": span.endswith(stop)
            and not any(s in span[: -len(stop)] for s in (stop, family.eos)),
            "has the answer": all(text in span for text in said_in(message)),
            "has the reasoning, once": not thought or span.count(thought) == 1,
            "has no other turn": not any(text in span for text in others),
            "closes the reasoning": turn.count("<think>")
            <= turn.count("</think>")
            <= (0 if CLOSED.search(prompt) else 1),
            "closes the channel": turn.count("<|channel>thought") == turn.count("<channel|>"),
        }
        if whole.startswith(prompt) and (not thought or thought in whole) and not re.search(r"<think>\s*$", prompt):
            checks["is the template's own text"] = (whole[len(prompt) :] + stop).startswith(span.removesuffix(stop))
        yield from (
            f"message {index + 1} fails: {name}: {before[-60:]!r} {span!r}" for name, ok in checks.items() if not ok
        )


def test_the_templates_are_installed():
    assert len(NAMES) > 100, "run `make test-host`, which installs them"


@pytest.mark.parametrize("name", NAMES)
def test_each_span_is_what_the_model_must_write_or_the_row_is_refused(name):
    family, faults = Family(name), []
    for switches in SWITCHES if "thinking" in family.source else SWITCHES[:1]:
        # With and without a generation config that lists the stop tokens.
        for stops in ([], family.tokenizer.convert_tokens_to_ids([family.stop, family.call_stop])):
            encoder = Encoder(family.tokenizer, 100_000, stop_tokens=stops, template_args=switches)
            for kind, row in ROWS.items():
                tools = TOOLS if any("tool_calls" in message for message in row) else []
                try:
                    found = encoder.encode(Content("row 1", row, tools))
                except Diagnosed as refusal:
                    # Gemma 4 puts a call's text after the result, and ends the turn there.
                    is_odd = kind == "text beside a call" and family.call_stop == "<|tool_response>"
                    if not (is_odd or family.loses_part_of(row, tools, switches)):
                        faults.append(f"{kind} {switches} is refused: {refusal}")
                    continue
                parts = [encoding.runs(example, family.tokenizer) for example in found.examples]
                spans = [("".join(each[:at]), each[at]) for each in parts for at in range(1, len(each), 2)]
                faults += [f"{kind} {switches}: {fault}" for fault in faults_in(family, row, tools, switches, spans)]
                if family.loses_part_of(row, tools, switches):
                    faults.append(f"{kind} {switches} is taken, though the template loses part of it")
    assert not faults, "\n".join(dict.fromkeys(faults))


@pytest.mark.parametrize("name", NAMES)
def test_reasoning_in_think_tags_is_learnt_as_under_its_key(name):
    family = Family(name)
    encoder, learnt = Encoder(family.tokenizer, 100_000, template_args=SWITCHES[1]), []
    for answer in (assistant("<think>\nHm.\n</think>\n\nYes."), assistant("Yes.", reasoning_content="Hm.")):
        try:
            (example,) = encoder.encode(Content("row 1", [user("Sure?"), answer])).examples
            learnt.append("".join(encoding.runs(example, family.tokenizer)[1].split()))
        except Diagnosed as refusal:
            learnt.append(str(refusal))
    assert learnt[0] == learnt[1]
