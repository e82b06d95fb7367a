"""The process group, and the strategies that train one model on its ranks."""
