"""Finds the root cause of a failed attempt in its pods' logs, states and events.

A log passes through `skim` (which shortens it), `lines` (which cleans each line), `log` (which parses it), `suspects`
(which lists one pod's possible causes) and `verdict` (which chooses among those of all pods). `classify` names an
error's cause by its words, from causes.toml, or by its structure, from rules.toml.
"""
