"""The patches for each framework. A subpackage is loaded only after the program has imported its framework."""
