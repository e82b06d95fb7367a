"""A package, so that no library which ships a folder of this name can take its place."""
