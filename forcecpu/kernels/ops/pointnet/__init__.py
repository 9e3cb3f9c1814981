"""PointNet++'s operators."""
