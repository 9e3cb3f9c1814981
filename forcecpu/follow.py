"""`import forcecpu.follow` switches forcecpu on if the script's own command line asks for the CPU."""

from . import activation
from .settings import SettingsError

try:
    activation.enable_on_import("follow")
except SettingsError as error:
    raise SystemExit(f"forcecpu: {error}") from None
