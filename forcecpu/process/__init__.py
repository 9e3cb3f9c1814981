"""The process itself: its environment, its children and its command line."""
