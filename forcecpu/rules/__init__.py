"""Constructor rules."""
