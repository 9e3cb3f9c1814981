"""`%load_ext forcecpu`, in a real kernel."""

import json

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from tests.harness.runner import clean_environment

pytestmark = pytest.mark.framework


@pytest.fixture
def cell(run, tmp_path):
    """Runs a cell, and returns what it showed."""
    start = [str(run.interpreter()), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    run.write("kernels/cpu/kernel.json", json.dumps({"argv": start, "display_name": "cpu", "language": "python"}))
    manager = KernelManager(
        kernel_name="cpu",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(tmp_path / "kernels")]),
        transport="ipc",
        ip=str(tmp_path / "k"),
        connection_file=str(tmp_path / "connection.json"),
    )
    manager.start_kernel(cwd=tmp_path, env=clean_environment(IPYTHONDIR=tmp_path, FORCECPU_LOG="log.jsonl"))
    client = manager.client()
    client.start_channels()

    def run_cell(source):
        shown = {"stdout": "", "stderr": "", "error": ""}

        def collect(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown[content["name"]] += content["text"]
            elif message["msg_type"] == "error":
                shown["error"] = f"{content['ename']}: {content['evalue']}"

        client.execute_interactive(source, output_hook=collect, stop_on_error=False, timeout=300)
        return shown

    try:
        client.wait_for_ready(timeout=300)
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_session_in_a_kernel(cell, tmp_path):
    upload = "x = torch.ones(4)\nprint(x.cuda().sum().item())"
    assert cell("import torch")["error"] == ""
    assert cell("%load_ext forcecpu") == {"stdout": "", "stderr": "", "error": ""}
    for number in (3, 4):
        shown = cell(upload)
        assert (shown["stdout"], shown["error"]) == ("4.0\n", "")
        assert f"forcecpu: Cell In[{number}]:2: " in shown["stderr"]
    records = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [(record["file"], record["line"], record["bytes"]) for record in records] == [
        ("Cell In[3]", 2, 16),
        ("Cell In[4]", 2, 16),
    ]
    cell("torch.set_default_device('cuda')")
    assert (
        "1. torch.set_default_device made cuda the default device: 1 attempt, 16 B" in cell("torch.ones(4);")["stderr"]
    )
    assert "forcecpu: hint: cudf " in cell("torch.set_default_device(None)\nimport cudf")["stderr"]
    assert cell("import forcecpu; forcecpu.enable('strict')")["stderr"] == ""
    assert cell(upload)["error"].startswith("GpuAttemptError")
    assert cell("%unload_ext forcecpu")["error"] == ""
    assert "not compiled with CUDA" in cell(upload)["error"]
    assert cell("%load_ext forcecpu")["error"] == ""
    assert cell(upload)["stdout"] == "4.0\n"
