"""Decides what becomes of each attempt, and records it."""
