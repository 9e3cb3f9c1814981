"""Runs programs that import a missing extension, and prints whether each got it. Needs only forcecpu."""

import json
import sys
import textwrap

import forcecpu

NEED = "import deform_conv_cuda"
LOADER = f"def load():\n    {NEED}\n"


def guarded(clause, handler="pass", body=NEED):
    return f"try:\n    {body}\nexcept {clause}:\n{textwrap.indent(handler, '    ')}\n"


OPTIONAL = {
    "ImportError": guarded("ImportError"),
    "ModuleNotFoundError": guarded("ModuleNotFoundError as error", "print(end='')"),
    "bare": guarded(""),
    "Exception": guarded("Exception", "found = None"),
    "tuple": guarded("(OSError, ImportError)"),
    "named tuple": "ERRORS = (KeyError, ImportError)\n" + guarded("ERRORS"),
    "dotted": "import builtins\n" + guarded("builtins.ImportError"),
    "second clause": guarded("KeyError", "raise") + "except ImportError:\n    pass",
    "with finally": guarded("ImportError") + "finally:\n    done = True",
    "outer try": guarded("ImportError", body=guarded("KeyError").replace("\n", "\n    ")),
    "raises sometimes": guarded("ImportError as error", "if error.name != 'deform_conv_cuda':\n    raise"),
    "suppress": f"import contextlib\nwith contextlib.suppress(ImportError):\n    {NEED}",
    "suppress on lines": f"from contextlib import suppress\nwith suppress(\n  OSError,\n  ImportError,\n):\n    {NEED}",
    "through a with": guarded("ImportError", body=f"with open(__file__):\n        {NEED}"),
    "import_module": "import importlib\n" + guarded("ImportError", body="importlib.import_module('deform_conv_cuda')"),
    "in a function": "def has():\n" + textwrap.indent(guarded("ImportError", "return False"), "    ") + "has()",
    "in a loop": "for _ in range(2):\n" + textwrap.indent(guarded("ImportError", "continue"), "    "),
    "of a wrapper module": guarded("Exception", body="import wrapper"),
    "with another import": guarded("ImportError", "from json import loads"),
    "of a loader": LOADER + guarded("ImportError", body="load()"),
    "of a loader, broadly": LOADER + guarded("Exception", "found = None", "load()"),
}
NEEDED = {
    "plain": NEED,
    "another error": guarded("KeyError"),
    "only finally": f"try:\n    {NEED}\nfinally:\n    done = True",
    "reraises": guarded("ImportError", "print(end='')\nraise"),
    "raises its own": guarded("ImportError as error", "raise RuntimeError('compile it') from error"),
    "asserts": guarded("ImportError", "assert False, 'compile it'"),
    "exits": "import sys\n" + guarded("ImportError", "print(end='')\nsys.exit(1)"),
    "in the handler": guarded("ImportError", NEED, "import absent"),
    "again as a relative import": guarded("", "from . import deform_conv_cuda"),
    "in the else": guarded("ImportError", body="import sys") + f"else:\n    {NEED}",
    "after the try": guarded("ImportError", body="import absent") + NEED,
    "in a with": f"with open(__file__):\n    {NEED}",
    "suppress of another": f"import contextlib\nwith contextlib.suppress(KeyError):\n    {NEED}",
    "a handler that cannot catch it": guarded("ModuleNotFoundError", body="from json import deform_conv_cuda"),
    "last resort": LOADER + guarded("Exception as error", "print(repr(error)[:0], end='')", "load()"),
    "in a thread": LOADER + "import threading\nthread = threading.Thread(target=load)\nthread.start()\nthread.join()",
}

if __name__ == "__main__":
    served = {}
    for name, program in {**OPTIONAL, **NEEDED}.items():
        forcecpu.enable("redirect")
        exec(program, {"__name__": "__main__", "__file__": __file__})
        served[name] = any(module.endswith("deform_conv_cuda") for module in sys.modules)
        forcecpu.disable()
    print(json.dumps(served))
