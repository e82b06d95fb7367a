"""Turns reports into tables and pages, for the trainer and for the command line."""
