"""The typed records, and the channel that carries them from a rank to its supervisor."""
