"""Writes the adapter for llama.cpp, with a Modelfile for Ollama."""
