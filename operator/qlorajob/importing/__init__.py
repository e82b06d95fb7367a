"""Translates the configs of other tools into jobs."""
