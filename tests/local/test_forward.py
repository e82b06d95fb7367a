"""Each fast path against the plain libraries, on models that suit it and models that do not."""

import pytest
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from qlorajob_trainer.kernels import attention, linear4bit
from qlorajob_trainer.models import adapter, blocks
from tests.support import in_process, stand_ins
from tests.support.in_process import EXPERTS, GATED, SMALL, example, partly_trained, plain_result, selected

NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
EXAMPLES = [example(0, 30), example(1, 600), example(2, 9)]
FUSED, CHUNKED, FLASH = "fused 4-bit layers", "a chunked loss", "variable-length flash attention"
ALL = [FUSED, CHUNKED, "packing"]
CONVOLUTION = transformers.Lfm2Config(**GATED, layer_types=["conv", "full_attention"])
WINDOWED = transformers.MistralConfig(**GATED, sliding_window=64)
MODELS = {
    "llama": (transformers.LlamaConfig(**GATED), {}, ALL),
    "some layers adapted": (transformers.Qwen2Config(**GATED), {"targetModules": ["q_proj", "up_proj"]}, ALL),
    "DoRA": (transformers.LlamaConfig(**GATED), {"dora": True, "rsLora": True}, ALL),
    "learnt positions": (transformers.GPT2Config(**SMALL, **NO_DROPOUT), {}, ALL),
    "a head with a bias": (transformers.PhiConfig(**GATED), {}, ALL),
    "a trained head": (
        transformers.Qwen3Config(**GATED),
        {"modulesToSave": ["lm_head"]},
        [FUSED, "supervised logits", "packing"],
    ),
    "a window": (WINDOWED, {}, ALL),
    "capped logits": (transformers.Gemma2Config(**GATED, final_logit_softcapping=3.0), {}, [FUSED, CHUNKED]),
    "divided logits": (transformers.GraniteConfig(**GATED, logits_scaling=8.0), {}, ALL),
    "multiplied logits": (transformers.CohereConfig(**GATED, logit_scale=0.3, eos_token_id=1), {}, ALL),
    "experts": (transformers.Qwen3MoeConfig(**EXPERTS), {}, ["grouped experts", *ALL]),
    "a convolution": (CONVOLUTION, {}, [FUSED, CHUNKED]),
}


@pytest.fixture
def llama(tmp_path):
    return partly_trained(transformers.LlamaConfig(**GATED), tmp_path)


def assert_same(expected, selection):
    blocks.ActivationCheckpointing(selection.forward.model.train(), 1, selection.patches)
    loss_error, gradient_error = in_process.errors_against(expected, selection.forward, EXAMPLES)
    assert loss_error < 1e-5
    assert gradient_error < 1e-4


@pytest.mark.parametrize(("config", "lora", "used"), MODELS.values(), ids=MODELS)
def test_loss_and_gradient_are_those_of_each_example_alone(tmp_path, config, lora, used):
    adapted = partly_trained(config, tmp_path, lora=lora)
    expected = plain_result(adapted, EXAMPLES)
    with selected(adapted) as selection:
        assert selection.used == used, selection.dropped
        assert ("packing" in selection.dropped) == ("packing" not in used)
        assert_same(expected, selection)


@pytest.mark.parametrize("config", [transformers.LlamaConfig(**GATED), WINDOWED], ids=["full", "a window"])
def test_the_variable_length_call_means_the_same(tmp_path, config):
    adapted = partly_trained(config, tmp_path)
    expected = plain_result(adapted, EXAMPLES)
    with stand_ins.flash_attention_on_the_cpu(), selected(adapted, gpu_kernels=True) as selection:
        assert FLASH in selection.used, selection.dropped
        assert_same(expected, selection)


@pytest.mark.parametrize(
    ("config", "path"), [(WINDOWED, "packing"), (CONVOLUTION, "repeated key and value heads")], ids=["packed", "padded"]
)
def test_without_flash_attention_no_kernel_is_given_grouped_heads(tmp_path, monkeypatch, config, path):
    """On a T4, or in fp32, torch would then take the kernel that keeps every score."""
    adapted = partly_trained(config, tmp_path)
    expected, heads = plain_result(adapted, EXAMPLES), set()
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def watched(query, key, value, **options):
        heads.add((query.shape[1], key.shape[1], value.shape[1], options.get("enable_gqa", False)))
        return sdpa(query, key, value, **options)

    with selected(adapted, gpu_kernels=True) as selection, sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
        assert (path in selection.used, FLASH in selection.used) == (True, False)
        assert_same(expected, selection)
    assert heads == {(4, 4, 4, False)}


@pytest.mark.parametrize(
    ("case", "table"),
    [
        *((case, None) for case in ("capped logits", "divided logits", "a trained head")),
        ("a head with a bias", "lm_head"),
        ("divided logits", "lm_head"),
        ("capped logits", "model.embed_tokens"),  # the head is tied to it
    ],
)
def test_each_token_has_its_own_log_probability_and_gradient(tmp_path, case, table):
    """SFT weighs all tokens alike, which would hide a gradient that went to the wrong one.

    Some rows of `table` are trained: those of targets in several chunks, and of a token that is none.
    """

    def weighted(forward):
        log_probs = forward.log_probs(forward.collate(EXAMPLES))
        (log_probs * torch.linspace(-1, 2, len(log_probs))).sum().backward()
        of_tables = [weight.grad.clone() for name, weight in adapter.trainable(adapted).items() if "lora" not in name]
        assert len(of_tables) == bool(table or lora)
        return log_probs.detach(), *of_tables, in_process.take_gradient(adapted)

    config, lora, used = MODELS[case]
    rows = table and {table: [*dict.fromkeys([*EXAMPLES[1].tokens[::-40].tolist(), 0])]}
    adapted = partly_trained(config, tmp_path, lora=lora, rows=rows)
    expected = weighted(in_process.trial_of(adapted).plain)
    with selected(adapted) as selection:
        assert (CHUNKED in selection.used) == (CHUNKED in used), selection.dropped
        for found, wanted in zip(weighted(selection.forward), expected, strict=True):
            assert torch.dist(found, wanted) < 1e-4 * wanted.norm()
        assert in_process.one_pass(selection.forward, selection.forward.collate([])) == 0, "an idle rank's filler"
        assert not in_process.take_gradient(adapted).any()


def test_no_example_can_see_another(llama):
    with selected(llama) as selection:
        inputs = selection.forward.collate([example(0, 30), example(1, 20), example(2, 9)]).inputs
        embedded = llama.get_input_embeddings()(inputs.pop("input_ids")).requires_grad_()
        assert embedded.shape[1] == 30 + 15 + 4, "no padding, and the shared start only once"
        llama(inputs_embeds=embedded, use_cache=False, **inputs).logits[0, 30:45].sum().backward()
    assert embedded.grad[0].any(dim=1).nonzero().flatten().tolist() == [*range(5), *range(30, 45)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("lost", [None, 0, 2, 3], ids=["nothing", "the input's", "A's", "B's"])
def test_a_layer_with_the_right_loss_and_a_wrong_gradient_is_dropped(tmp_path, monkeypatch, dtype, lost):
    """The adapter is a new one, as in a job, so its B is zero."""
    adapted = partly_trained(transformers.LlamaConfig(**GATED | {"initializer_range": 0.05}), tmp_path, dtype)
    for name, weight in adapter.trainable(adapted).items():
        weight.data *= "lora_B" not in name
    before = [weight.clone() for weight in adapted.parameters()]
    backward = linear4bit._LoraProduct.backward

    def faulty(*arguments):
        gradients = enumerate(backward(*arguments))
        return tuple(each / 2 if place == lost and each is not None else each for place, each in gradients)

    monkeypatch.setattr(linear4bit._LoraProduct, "backward", staticmethod(faulty))
    with selected(adapted, dtype) as selection:
        assert list(selection.dropped) == ([] if lost is None else [FUSED])
        assert lost is None or "changes this model's gradients" in selection.dropped[FUSED]
        assert any(isinstance(each, linear4bit.FrozenLinear4bit) for each in adapted.modules()) == (lost is None)
    assert all(map(torch.equal, before, adapted.parameters()))
    assert all(weight.grad is None for weight in adapted.parameters())


def test_a_window_that_only_the_mask_applies_rules_out_packing(tmp_path, monkeypatch):
    attend = transformers.AttentionInterface()[attention.BY_EXAMPLE]

    def unaware(*arguments, sliding_window, **options):
        return attend(*arguments, **options)

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, attention.BY_EXAMPLE, unaware)
    adapted = partly_trained(WINDOWED, tmp_path)
    for longest, dropped in ((600, ["packing"]), (64, [])):
        with selected(adapted, longest=longest) as selection:
            assert (list(selection.dropped), adapted.config.sliding_window) == (dropped, 64)


def test_attention_in_chunks_rules_out_packing_beyond_a_chunk(llama):
    llama.config.attention_chunk_size = 64
    for longest, dropped in ((65, ["packing"]), (64, [])):
        with selected(llama, longest=longest) as selection:
            assert list(selection.dropped) == dropped


SPARSE = transformers.DeepseekV32Config(
    **SMALL,
    intermediate_size=64,
    num_key_value_heads=4,
    q_lora_rank=64,
    kv_lora_rank=64,
    index_n_heads=4,
    index_topk=100,
)
UNSEEN_BY_THE_TRIAL = {
    "sparse attention": (SPARSE, ["q_b_proj", "o_proj"], "the model has indexed_attention layers"),
    "queries scaled by their place": (
        transformers.Llama4TextConfig(
            **GATED, moe_layers=[], intermediate_size_mlp=64, no_rope_layer_interval=2, floor_scale=610
        ),
        ["q_proj", "o_proj"],
        "the model scales its queries by their place in the row",
    ),
    "a mask of its own": (
        transformers.DogeConfig(**GATED, keep_window_size=100),
        ["q_proj", "o_proj"],
        "the model makes an attention mask of its own",
    ),
}


@pytest.mark.parametrize(("config", "targets", "reason"), UNSEEN_BY_THE_TRIAL.values(), ids=UNSEEN_BY_THE_TRIAL)
def test_attention_that_changes_only_in_long_rows_rules_out_packing(tmp_path, config, targets, reason):
    adapted = partly_trained(config, tmp_path, lora={"targetModules": targets})
    expected = plain_result(adapted, EXAMPLES)
    with selected(adapted) as selection:
        assert_same(expected, selection)
        assert selection.dropped == {"packing": reason}


def test_a_leak_between_examples_is_found_however_small(tmp_path):
    adapted = partly_trained(transformers.LlamaConfig(**GATED), tmp_path, torch.bfloat16)
    adapted.get_decoder().norm.register_forward_hook(lambda _, __, hidden: hidden + 1e-6 * hidden.cumsum(1))
    with selected(adapted, torch.bfloat16) as selection:
        assert selection.dropped == {"packing": "this model would let one example affect the next"}


def test_logits_that_are_changed_in_another_way_stay_with_the_model(llama):
    def clamp(_, __, output):
        output.logits = output.logits.clamp(max=200)  # beyond any logit of the trial

    llama.base_model.register_forward_hook(clamp)
    with selected(llama) as selection:
        assert selection.dropped == {CHUNKED: "the model does more to its logits than scale and cap them"}
        assert selection.paths.logits == "supervised"


def test_eight_bits_are_packed(tmp_path):
    adapted = partly_trained(transformers.LlamaConfig(**GATED), tmp_path, quantization={"bits": 8})
    with selected(adapted) as selection:
        assert (selection.used, selection.dropped) == ([CHUNKED, "packing"], {})


@pytest.mark.long
def test_compiled_blocks_give_the_same_and_are_not_compiled_again_for_other_lengths(llama):
    expected = plain_result(llama, EXAMPLES)
    with selected(llama, compile_blocks=True) as selection:
        assert selection.used == [*ALL, "torch.compile"], selection.dropped
        assert_same(expected, selection)
        with torch.compiler.set_stance("fail_on_recompile"):
            others = [example(3, 77), example(4, 21)]
            in_process.one_pass(selection.forward, selection.forward.collate(others))
