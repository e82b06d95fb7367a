"""Real models' sizes, as their config.json has them."""

NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
LLAMA = {"num_key_value_heads": 8, "tie_word_embeddings": False, "hidden_act": "silu"}
LLAMA_8B = LLAMA | dict(zip(NAMES, (4096, 14336, 32, 32, 128256), strict=True))
LLAMA_70B = LLAMA | dict(zip(NAMES, (8192, 28672, 80, 64, 32000), strict=True))
LLAMA_1B = LLAMA | dict(zip(NAMES, (2048, 8192, 16, 32, 128256), strict=True)) | {"tie_word_embeddings": True}
LLAMA_3_70B = LLAMA_70B | {"model_type": "llama", "vocab_size": 128256}
QWEN3_30B = LLAMA | dict(zip(NAMES, (2048, 6144, 48, 32, 151936), strict=True))
QWEN3_30B |= {"model_type": "qwen3_moe", "num_key_value_heads": 4, "head_dim": 128}
QWEN3_30B |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
GPT_OSS_120B = LLAMA | dict(zip(NAMES, (2880, 2880, 36, 64, 201088), strict=True))
GPT_OSS_120B |= {"model_type": "gpt_oss", "head_dim": 64, "num_local_experts": 128, "num_experts_per_tok": 4}
GPT_OSS_120B |= {"sliding_window": 128}
