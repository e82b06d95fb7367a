"""The role that each speaker's name in a dataset stands for. The importer refuses what the trainer would not read."""

ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool"),
    "human": "user",
    "developer": "system",
}
