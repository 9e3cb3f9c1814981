"""`python -m forcecpu`."""

from .cli import main

if __name__ == "__main__":
    status = main()
    # A program that ends well raises nothing, so that `python -i` goes on to its prompt in silence.
    if status:
        raise SystemExit(status)
