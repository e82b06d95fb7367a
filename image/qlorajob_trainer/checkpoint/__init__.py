"""Saves a training so far, and resumes from it."""
