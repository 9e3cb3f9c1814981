"""For torch before 1.13, which has neither function modes nor kernels written in Python.

Every operator is wrapped where Python calls it. The wrapper does the mode's work, and that of the dispatcher's kernels.
"""
