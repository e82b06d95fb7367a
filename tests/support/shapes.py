"""Real models' sizes, as their config.json has them."""

NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
LLAMA = {"num_key_value_heads": 8, "tie_word_embeddings": False, "hidden_act": "silu"}
LLAMA_8B = LLAMA | dict(zip(NAMES, (4096, 14336, 32, 32, 128256), strict=True))
LLAMA_70B = LLAMA | dict(zip(NAMES, (8192, 28672, 80, 64, 32000), strict=True))
LLAMA_1B = LLAMA | dict(zip(NAMES, (2048, 8192, 16, 32, 128256), strict=True)) | {"tie_word_embeddings": True}
