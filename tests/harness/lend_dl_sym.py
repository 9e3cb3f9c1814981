"""Lets Paddle 2.1 to 2.3 be imported by the Python that runs this. They link a symbol that glibc 2.34 dropped."""

import subprocess
import sysconfig
from pathlib import Path

SOURCE = (
    "#include <dlfcn.h>\nvoid *_dl_sym(void *handle, const char *name, void *who) { return dlsym(handle, name); }\n"
)

site = Path(sysconfig.get_path("purelib"))
versions, library = site / "dl_sym.map", site / "libdl_sym.so"
versions.write_text("GLIBC_PRIVATE { global: _dl_sym; };\n")
command = ["cc", "-x", "c", "-shared", "-fPIC", "-o", str(library), f"-Wl,--version-script={versions}", "-"]
subprocess.run(command, input=SOURCE, text=True, check=True)
(site / "dl_sym.pth").write_text(f"import ctypes; ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)\n")
