"""Reads the running program: whose frame is whose, and what its bytecode is about to do."""
