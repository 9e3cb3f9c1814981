"""Changing other people's modules, and changing them back."""
