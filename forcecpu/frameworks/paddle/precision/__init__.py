"""Half precision and autocast."""
