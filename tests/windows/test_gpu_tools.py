"""A missing nvidia-smi, with Windows' command lines and its shell."""

import shutil

import pytest


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine has a real one")
def test_nvidia_smi_is_served_however_it_is_started(run):
    program = """
        import os, subprocess
        query = "nvidia-smi --query-gpu=memory.used,index --format=csv,noheader,nounits"
        print(os.popen(query).readlines()[0].strip())
        print(subprocess.check_output(query, text=True).strip())
        print(subprocess.check_output(["nvidia-smi.exe", *query.split()[1:]], text=True).strip())
        os.system(query + " > used.txt")
        print(open("used.txt").read().strip())
    """
    assert run(program).ok().stdout == "0, 0\n" * 4
