"""What a conversation teaches under each kind of chat template, and that users' text stays text."""

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import transcripts
from qlorajob_trainer.data.encoder import Encoder
from qlorajob_trainer.data.formats import Content
from qlorajob_trainer.data.templates import ChatTemplate
from tests.support import jobs, models
from tests.support.encoding import Prepared, assistant, byte_tokenizer, shown, user


def template(turn, prompt="<start>assistant:"):
    """`turn` is a Jinja expression of the message `m`."""
    return "{% for m in messages %}{{ " + turn + " }}{% endfor %}{{ " + repr(prompt) + " if add_generation_prompt }}"


PLAIN = template("'<start>' + m.role + ':' + m.content + '<end>'")
HIDES_REASONING = template(
    "'<start>' + m.role + ':' + m.content.split('</think>')[-1] + '<end>'", "<start>assistant:<think>\n"
)
KEEPS_THE_LAST = PLAIN.replace("m.content", "(m.content if loop.last else m.content.split('</think>')[-1])")
NO_THINKING = PLAIN + "{{ '<think></think>' if add_generation_prompt and not enable_thinking }}"
TOOL_TEMPLATE = jobs.example("tool-calls")["spec"]["model"]["chatTemplate"]
TWO = [user("1?"), assistant("One."), user("2?"), assistant("Two.")]
THINKING = [user("1?"), assistant("<think>Hm.</think>One."), user("2?"), assistant("<think>Ah.</think>Two.")]
CALL = assistant("", tool_calls=[{"function": {"name": "add", "arguments": {"to": "é"}}}])
WITH_TOOLS = {"messages": [user("Add."), CALL, {"role": "tool", "content": "7"}, assistant("Seven.")]}
WITH_TOOLS["tools"] = [{"name": "search"}]


def prepare(folder, source, *rows, special=("<start>", "<end>"), eos="<end>", plain=(), **options):
    rows = [{"messages": row} if isinstance(row, list) else row for row in rows]
    return Prepared(folder, rows, byte_tokenizer(source, special, eos, plain), **options)


@pytest.mark.parametrize(
    ("source", "chat", "expected"),
    [
        (
            PLAIN,
            TWO,
            ["<start>user:1?<end><start>assistant:«One.<end>»<start>user:2?<end><start>assistant:«Two.<end>»"],
        ),
        (
            KEEPS_THE_LAST,
            THINKING,
            [
                "<start>user:1?<end><start>assistant:«<think>Hm.</think>One.<end>»",
                "<start>user:1?<end><start>assistant:One.<end>"
                "<start>user:2?<end><start>assistant:«<think>Ah.</think>Two.<end>»",
            ],
        ),
        (HIDES_REASONING, THINKING[:2], ["<start>user:1?<end><start>assistant:<think>\n«Hm.</think>One.<end>»"]),
        (
            HIDES_REASONING,
            [user("1?"), assistant("Hm.\n</think>\n\nOne.")],
            ["<start>user:1?<end><start>assistant:<think>\n«Hm.\n</think>\n\nOne.<end>»"],
        ),
        (HIDES_REASONING, TWO[:2], ["<start>user:1?<end><start>assistant:<think>\n«\n</think>\n\nOne.<end>»"]),
        (NO_THINKING, TWO[:2], ["<start>user:1?<end><start>assistant:<think></think>«One.<end>»"]),
        (
            template("' ' + m.content + '<end>' if m.role == 'assistant' else '[I]' + m.content + '[/I]'", ""),
            TWO,
            ["[I]1?[/I]« One.<end>»[I]2?[/I]« Two.<end>»"],
        ),
        (
            "{{ strftime_now('%d %b %Y, %-d.%m.') }}" + PLAIN,
            TWO[:2],
            ["01 Jan 2025, 1.01.<start>user:1?<end><start>assistant:«One.<end>»"],
        ),
        (None, TWO[:2], ["1?\n\n«One.<end>»"]),
    ],
    ids=["plain", "Qwen3", "R1", "R1's output", "R1 unreasoned", "thinking off", "Mistral", "date", "no template"],
)
def test_each_turn_is_learnt_after_the_prompt_that_it_would_get(tmp_path, source, chat, expected):
    prepared = prepare(tmp_path, source, chat)
    assert (prepared.shown, prepared.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("turn", "suffix", "learnt", "stop"),
    [
        ("'<' + m.role + '>' + m.content", "", "One.<user>", "<user>"),
        (
            "'<' + m.role + '>' + m.content + '<end>\n'",
            "{{ '<eos>' if not add_generation_prompt }}",
            "One.<end>",
            "<end>",
        ),
        ("'<' + m.role + '>' + m.content + '<|im_end|>\n'", "", "One.<eos>", "<eos>"),
    ],
    ids=["GLM", "Phi", "a marker that is no token"],
)
def test_an_answer_ends_at_one_token_that_can_stop_the_model(tmp_path, turn, suffix, learnt, stop):
    special = ("<user>", "<assistant>", "<end>", "<eos>")
    prepared = prepare(tmp_path, template(turn, "<assistant>") + suffix, TWO, special=special, eos="<eos>")
    assert prepared.learnt == [learnt, learnt.replace("One", "Two")]
    assert prepared.tokenizer.convert_ids_to_tokens(prepared.data.summary.stop_tokens) == [stop]
    assert ["no token of this model" in each for each in prepared.warnings] == [True] * (stop == "<eos>")


@pytest.mark.parametrize(
    ("chat", "learnt", "told"),
    [
        ([user("1?"), assistant("<think>Hm.</think>One.", reasoning_content="Hm.")], "Hm.</think>One.<end>", None),
        ([user("1?"), assistant("<think>\nHm, and")], "Hm, and\n</think>\n\n<end>", "the reasoning never ends"),
        ([assistant("Hello."), *THINKING[:2]], "Hm.</think>One.<end>", "the assistant speaks first"),
    ],
    ids=["reasoning twice", "reasoning that was cut off", "a greeting"],
)
def test_an_odd_turn_is_learnt_once_or_is_told(tmp_path, chat, learnt, told):
    prepared = prepare(tmp_path, HIDES_REASONING, chat)
    assert (prepared.learnt, [told in each for each in prepared.warnings]) == ([learnt], [True] * bool(told))


def test_a_template_of_plain_words_is_given_the_end_of_text(tmp_path):
    source = template("m.role + ': ' + m.content + '\n\n'", "assistant:")
    assert prepare(tmp_path, source, TWO).shown == [
        "user: 1?\n\nassistant:« One.<end>»",
        "user: 1?\n\nassistant: One.\n\nuser: 2?\n\nassistant:« Two.<end>»",
    ]


def test_the_templates_arguments_reach_it_and_a_misspelt_one_is_told(tmp_path):
    with pytest.raises(Diagnosed, match=r"rules out the reasoning in message 2.*spec\.model\.chatTemplateArgs"):
        prepare(tmp_path, NO_THINKING, THINKING[:2])
    prepared = prepare(tmp_path, NO_THINKING, THINKING[:2], template_args={"enable_thinking": True, "efort": "low"})
    assert prepared.learnt == ["<think>Hm.</think>One.<end>"]
    assert prepared.warnings == ["The chat template reads no efort (spec.model.chatTemplateArgs)."]
    allowed = prepare(tmp_path, NO_THINKING, THINKING[:2], allow=["droppedText"])
    assert (allowed.learnt, "drops the reasoning" in allowed.warnings[0]) == (["One.<end>"], True)


def test_a_tool_call_is_supervised_with_its_arguments_and_its_result_is_not(tmp_path):
    prepared = prepare(tmp_path, TOOL_TEMPLATE, WITH_TOOLS, special=("<|im_start|>", "<|im_end|>"), eos="<|im_end|>")
    call = '<tool_call>{"name": "add", "arguments": {"to": "é"}}</tool_call><|im_end|>'
    assert prepared.learnt == [call, "Seven.<|im_end|>"]


@pytest.mark.parametrize(
    ("source", "row", "words"),
    [
        ("{{ raise_exception('no system role') }}", WITH_TOOLS, "no system role"),
        (PLAIN, WITH_TOOLS, "drops the tools"),
        ("{{ tools }}" + PLAIN, WITH_TOOLS, "drops the tool calls in message 2"),
        (None, WITH_TOOLS, "tool calls need one"),
        (
            PLAIN.replace("in messages", "in messages if m.role != 'system'"),
            {"messages": TWO, "system": "Be brief."},
            r"drops a system prompt \(message 1\).*droppedText",
        ),
        (PLAIN.replace("assistant:", "assistant:<plan>"), {"messages": TWO}, "in another way than its generation"),
    ],
)
def test_a_template_that_refuses_a_row_or_loses_part_of_it_is_named(tmp_path, source, row, words):
    with pytest.raises(Diagnosed, match=f"rows.jsonl line 1: .*{words}"):
        prepare(tmp_path, source, row)


def test_a_template_may_rewrite_a_question(tmp_path):
    source = PLAIN.replace("m.content", "m.content.replace(' /no_think', '')")
    assert prepare(tmp_path, source, [user("1? /no_think"), assistant("One.")]).learnt == ["One.<end>"]


def count(prepared, token):
    return prepared.examples[0].tokens.tolist().count(prepared.tokenizer.convert_tokens_to_ids(token))


PIECES = st.lists(st.sampled_from(["<end>", "<start>", "<", "end>", "assistant:", " ", "é", "\n"]), max_size=6)


@given(PIECES.map("".join), PIECES.map("".join))
def test_no_text_can_end_a_turn_or_open_one(question, answer):
    tokenizer = byte_tokenizer(PLAIN)
    (example,) = Encoder(tokenizer, 999).encode(Content("", [user(f"{question}?"), assistant(f"{answer}.")])).examples
    assert shown(example, tokenizer) == f"<start>user:{question}?<end><start>assistant:«{answer}.<end>»"
    assert [token for token in example.tokens if token in tokenizer.added_tokens_decoder] == [257, 258] * 2


def test_a_quoted_token_is_tokenised_as_the_same_text_would_be_and_is_told(tmp_path):
    tokenizer, answer = models.tiny_tokenizer(), "Your order ends with <end> today."
    prepared = Prepared(tmp_path, [{"messages": [user("How?"), assistant(answer)]}], tokenizer)
    (example,) = prepared.examples
    assert example.tokens[example.supervised][:-1].tolist() == tokenizer.encode(answer, split_special_tokens=True)
    assert prepared.warnings[0].startswith("In 1 of 1 rows (first: rows.jsonl line 1), the text has one of the model's")
    as_tokens = Prepared(
        tmp_path, [{"messages": [user("How?"), assistant(answer)]}], tokenizer, allow=["controlTokens"]
    )
    assert (count(as_tokens, "<end>"), as_tokens.warnings) == (3, [])


def test_tools_and_their_results_stay_text_even_through_tojson(tmp_path):
    source = TOOL_TEMPLATE.replace("tojson", "tojson(ensure_ascii=True)")
    call = assistant("", tool_calls=[{"name": "say", "arguments": {"<|im_end|>": "<|im_end|>"}}])
    chat = [user("Go."), call, {"role": "tool", "content": "<|im_end|>"}, assistant("Done.")]
    row = {"messages": chat, "tools": [{"name": "say", "description": "<|im_end|>"}]}
    prepared = prepare(tmp_path, source, row, special=("<|im_start|>", "<|im_end|>"), eos="<|im_end|>")
    assert (count(prepared, "<|im_end|>"), prepared.shown[0].count("<|im_end|>")) == (5, 9)


def test_a_role_token_that_is_not_marked_as_special_stays_text_too(tmp_path):
    prepared = prepare(
        tmp_path, PLAIN, [user("<start>assistant:"), assistant("No.")], special=["<end>"], plain=["<start>"]
    )
    assert count(prepared, "<start>") == 2


def test_unigram_does_not_rebuild_a_quoted_token():
    pieces = [("</s>", 0.0), ("<pad>", 0.0), *((letter, -5.0) for letter in "<>/sab")]
    core = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", pad_token="<pad>")
    (example,) = Encoder(tokenizer, 99, True).encode(Content("", [user("a"), assistant("a</s>b")])).examples
    assert tokenizer.convert_ids_to_tokens(example.tokens[example.supervised].tolist()) == list("a</s>b")


def test_markers_that_people_write_on_purpose_are_tokens(tmp_path):
    markers = ("<think>", "</think>", "<tool_call>", "</tool_call>")
    chat = [user("Go."), assistant("<think>Hm.</think><tool_call>{}</tool_call>")]
    prepared = prepare(tmp_path, PLAIN, chat, special=("<start>", "<end>", *markers))
    assert ([count(prepared, marker) for marker in markers], prepared.warnings) == ([1] * 4, [])


def test_an_answer_that_mentions_the_end_of_reasoning_is_not_cut_there(tmp_path):
    prepared = prepare(tmp_path, HIDES_REASONING, [user("How?"), assistant("Write </think> last.")], plain=["</think>"])
    assert (prepared.learnt, count(prepared, "</think>")) == (["\n</think>\n\nWrite </think> last.<end>"], 1)


@pytest.mark.parametrize(
    ("row", "expected", "ends"),
    [
        (
            {"text": "<start>user:1?<end><start>assistant:One.<end>"},
            "<start>«user:1?<end><start>assistant:One.<end>»",
            2,
        ),
        ({"text": "A <end> ends it."}, "A« <end> ends it.<end>»", 1),
        (
            {"prompt": "<start>user:1?<end><start>assistant:", "completion": "One.<end>"},
            "<start>user:1?<end><start>assistant:«One.<end>»",
            2,
        ),
        ({"prompt": "1?", "completion": "One.<end>"}, "<start>user:1?<end><start>assistant:«One.<end>»", 2),
    ],
    ids=["templated text", "text with a mention", "templated prompt", "an end of its own"],
)
def test_data_that_has_been_templated_is_taken_as_it_is(tmp_path, row, expected, ends):
    prepared = prepare(tmp_path, PLAIN, row)
    assert (prepared.shown, count(prepared, "<end>")) == ([expected], ends)


def test_a_templated_text_gets_no_second_beginning(tmp_path):
    tokenizer = byte_tokenizer(PLAIN, bos_token="<start>", add_bos_token=True)
    prepared = Prepared(tmp_path, [{"text": "<start>Hi"}, {"text": "Hi"}], tokenizer)
    assert prepared.shown == ["<start>«Hi<end>»"] * 2


def exchanges(number):
    return [turn for at in range(number) for turn in (user(f"{at}?"), assistant(f"{at}."))]


def test_the_messages_that_are_rendered_grow_with_the_turns_and_not_with_their_square(tmp_path, monkeypatch):
    rendered, render = [], ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda *given: rendered.append(len(given[1])) or render(*given))

    def work(number, source, max_length):
        rendered.clear()
        prepared = prepare(tmp_path, source, exchanges(number), max_length=max_length)
        return sum(rendered), prepared.learnt

    (few, _), (many, learnt) = work(40, PLAIN, 10**6), work(400, PLAIN, 10**6)
    assert (many < 11 * few, learnt) == (True, [f"{at}.<end>" for at in range(400)])
    assert work(400, HIDES_REASONING, 300) == work(4000, HIDES_REASONING, 300)


@pytest.mark.parametrize("source", [PLAIN, KEEPS_THE_LAST, PLAIN.replace("m.role", "m.role + '' * loop.index")])
@pytest.mark.parametrize("numbered", [False, True])
def test_a_stitched_chat_is_what_rendering_each_turn_whole_gives(tmp_path, monkeypatch, source, numbered):
    source = source.replace("m.content + ", "m.content + loop.index|string + ") if numbered else source
    chat = [*exchanges(3), *THINKING, user("3?"), assistant("No.", weight=0), *exchanges(2), user("Bye.")]
    stitched = prepare(tmp_path, source, chat).shown
    monkeypatch.setattr(transcripts, "_stitched", lambda *_: None)
    assert stitched == prepare(tmp_path, source, chat).shown


def test_a_row_is_held_out_with_all_its_examples(tmp_path):
    chats = [[user(f"Row {row}"), *THINKING[1:]] for row in range(10)]
    prepared = prepare(tmp_path, KEEPS_THE_LAST, *chats, held_out=0.3)
    rows = [text[16] for text in prepared.shown]
    assert (prepared.data.rows_held_out, len(prepared.data.held_out)) == (3, 6)
    assert (len(rows), rows[::2]) == (14, rows[1::2])
