"""A two-layer random Llama with a tokenizer of its own, so that tests download nothing."""

import itertools
import json

import tokenizers
import transformers

from qlorajob_trainer.data.order import Order
from tests.support.jobs import TICKETS

CHAT_TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)


def tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train([str(TICKETS)], vocab_size=512, special_tokens=["<start>", "<end>"], show_progress=False)
    core = tokenizers.Tokenizer.from_str(trained.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=chat_template)


def write_tiny_model(folder, **changes):
    transformers.set_seed(0)
    sizes = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes | changes, num_attention_heads=4, num_key_value_heads=2)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def write_in_blocks(config, folder, device="cpu"):
    """Write random weights a block at a time, so that neither the host nor a GPU need hold them all in 16 bits."""
    import torch
    from safetensors.torch import save_file

    with torch.device("meta"):
        skeleton = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    tiny_tokenizer().save_pretrained(folder)
    generator, files = torch.Generator(device).manual_seed(0), {}
    for block, weights in itertools.groupby(skeleton.named_parameters(), lambda pair: pair[0].split(".")[:3]):
        shard = {key: torch.ones(weight.shape, dtype=torch.bfloat16, device=device) for key, weight in weights}
        for weight in (each for each in shard.values() if each.ndim > 1):
            weight.normal_(std=config.initializer_range, generator=generator)
        save_file(shard, folder / (file := f"{'-'.join(block)}.safetensors"), {"format": "pt"})
        files |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.save_pretrained(folder)  # last: it marks the folder as whole
    return folder


def write_unsized_model(folder, layers=2, wide=128, positions=2048):
    """An XGLM, whose config the memory estimate cannot read. Nothing then keeps a micro-batch from being too large."""
    transformers.set_seed(0)
    sizes = {"d_model": 64, "ffn_dim": wide, "num_layers": layers, "max_position_embeddings": positions}
    config = transformers.XGLMConfig(**sizes, vocab_size=512, attention_heads=4, dropout=0.0, attention_dropout=0.0)
    transformers.XGLMForCausalLM(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def write_tiny_t5(folder):
    """mT5's layout, without its dropout, which would make the losses depend on the split."""
    transformers.set_seed(0)
    config = transformers.MT5Config(
        vocab_size=512, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4, dropout_rate=0.0
    )
    transformers.MT5ForConditionalGeneration(config).save_pretrained(folder)
    tiny_tokenizer(None).save_pretrained(folder)
    return folder


def logits_of(model, adapter=None, **options):
    """Loads them as a user would, with nothing of this project's."""
    import torch
    from peft import PeftModel

    tokens = torch.arange(2, 10)[None]
    if transformers.AutoConfig.from_pretrained(model, **options).is_encoder_decoder:
        kind, inputs = transformers.AutoModelForSeq2SeqLM, {"input_ids": tokens, "decoder_input_ids": tokens}
    else:
        kind, inputs = transformers.AutoModelForCausalLM, {"input_ids": tokens}
    base = kind.from_pretrained(model, dtype=torch.float32, **options)
    return (PeftModel.from_pretrained(base, adapter) if adapter else base)(**inputs).logits.detach()


def answer_of(folder, question, base=None):
    """Generate as a user would, with the saved tokenizer and generation config. With a `base`, load an adapter."""
    from peft import PeftModel

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(base or folder, dtype="float32")
    model = PeftModel.from_pretrained(model, folder) if base else model
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    settings = transformers.GenerationConfig.from_pretrained(folder, max_new_tokens=40)
    return tokenizer.decode(model.generate(**prompt, generation_config=settings)[0, prompt["input_ids"].shape[1] :])


def train_plainly(adapted, data, batch_size, steps, learning_rate):
    """The losses of a padded loop that takes nothing of this project's but the order of the examples."""
    import torch

    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=learning_rate, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, steps)
    losses = []
    adapted.train()
    for step in range(steps):
        batch = [data[index] for index in Order(len(data), batch_size, 42).examples_of(step)]
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(e.tokens).long() for e in batch], True, -1)
        supervised = torch.nn.utils.rnn.pad_sequence([torch.tensor(e.supervised) for e in batch], True)
        loss = adapted(tokens.clamp(0), attention_mask=tokens >= 0, labels=tokens.where(supervised, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def adapter_changes_logits(model, adapter, **options):
    before, after = logits_of(model, **options), logits_of(model, adapter, **options)
    return bool(after.isfinite().all()) and not before.allclose(after, atol=1e-3)
