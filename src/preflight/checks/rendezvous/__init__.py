"""Faults that keep the ranks from meeting."""
