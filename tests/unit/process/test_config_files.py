"""Follow mode reads the configs that the command line names."""

import json
import os

import pytest

from forcecpu.process.script_flags import asks_for_cpu

JSON, TOML, YAML = '{\n"name": "détecteur",\n"use_gpu": false\n}\n', "# détecteur\nuse_gpu = false\n", "use_gpu: no\n"
LIMIT = 1_000_000

FOR_CPU = {
    "plain.json": JSON,
    "bom-crlf.JSON": JSON.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16.json": JSON.encode("utf-16"),
    "largest.json": JSON.encode().ljust(LIMIT),
    "global.json": '{"use_gpu": true, "Global": {"use_gpu": false}}',
    "count.json": '{"no_cuda": true, "ngpu": 1, "gpu_id": 0}',
    "no-gpus.json": '{"gpu_ids": []}',
    "beside-nested.json": '{"device": "cpu", "loader": {"device": "cuda"}, "no_cuda": false}',
    "plain.toml": TOML,
    "bom-crlf.toml": TOML.replace("\n", "\r\n").encode("utf-8-sig"),
    "global.toml": "[Global]\ndevice = 'cpu'\n[loader]\ndevice = 'cuda'",
    "dotted.toml": "Global.use_gpu = false",
}
NOT_FOR_CPU = {
    "gpu.json": '{"use_gpu": true, "device": "cpu"}',
    "nested.json": '{"loader": {"device": "cpu"}, "model": {"use_gpu": false}, "loader.device": "cpu"}',
    "dotted.json": '{"model.device": "cpu"}',
    "look-alikes.json": '{"cpu": 1, "gpus": -1, "gpu": null, "device": "", "offload_device": "cpu", "gpu_mem": 0}',
    "list.json": '[{"use_gpu": false}]',
    "broken.json": JSON[:-3],
    "latin.json": JSON.encode("latin-1"),
    "large.json": JSON.encode().ljust(LIMIT + 1),
    "deep.json": '{"use_gpu": false, "a": ' + "[" * 100_000 + "]" * 100_000 + "}",
    "empty.json": "",
    "nested.toml": "[loader]\ndevice = 'cpu'",
    "broken.toml": TOML + "[",
    "deep.toml": TOML + "a" + ".a" * 20_000 + " = 1",
    "settings.txt": JSON,
}
YAML_FOR_CPU = {
    "plain.yaml": YAML,
    "bom-crlf.yml": f"# détecteur\r\n---\r\n{YAML}".encode("utf-8-sig"),
    "utf-16.yml": YAML.encode("utf-16"),
    "global.yml": "Global:\n  use_gpu: False  # for now\nEval:\n  loader: {device: cuda}\n",
    "alias.yml": "host: &host cpu\ndevice: *host\n",
    "merge.yml": "base: &base {use_gpu: false}\nGlobal:\n  <<: [*base]\n",
    "tags.yml": YAML + "TrainDataset: !COCODataSet\n  image_dir: train\n",
    "code.yml": YAML + "a: !!python/object/apply:os.mkdir [ran]\n",
    "aliases.yml": YAML + "a0: &a0 {b: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80)),
    "loop.yml": "&top\n<<: *top\n" + YAML,
}
YAML_NOT_FOR_CPU = {
    "nested.yml": "loader:\n  device: cpu\nGlobal:\n  Eval:\n    use_gpu: false\n",
    "text.yml": "# use_gpu: false\nnote: |\n  use_gpu: false\n",
    "overridden.yml": "base: &base {use_gpu: false}\n<<: *base\nuse_gpu: true\n",
    "computed.yml": "use_gpu: !ENV off\ngpu: ${gpu}\ndevice: !!python/object/apply:os.getenv [cpu]\n",
    "broken.yml": YAML + "a: [\n",
    "two.yml": f"{YAML}---\n{YAML}",
    "deep.yml": YAML + "a: " + "[" * 100_000 + "]" * 100_000,
    "large.yml": YAML + "#" * LIMIT,
}


def save(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def configs(tmp_path, monkeypatch):
    save(tmp_path, {**FOR_CPU, **NOT_FOR_CPU})
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("configs")
def test_json_and_toml():
    assert [name for name in (*FOR_CPU, *NOT_FOR_CPU) if asks_for_cpu(["-c", name])] == list(FOR_CPU)


@pytest.mark.library
@pytest.mark.parametrize("missing", ["ruamel", "yaml", "yaml ruamel"])
def test_yaml_is_read_with_the_parser_that_the_program_has(run, missing):
    files = {**YAML_FOR_CPU, **YAML_NOT_FOR_CPU}
    save(run.folder, files)
    program = """
        import json, sys
        for name in sys.argv[1:]:
            sys.modules[name] = None
        import forcecpu
        for name in json.load(sys.stdin):
            forcecpu.disable()
            sys.argv[1:] = ["-c", name]
            forcecpu.enable("follow")
            if forcecpu.is_enabled():
                print(name)
    """
    outcome = run.bare(program, *missing.split(), stdin=json.dumps(list(files)), venv="libraries-paddle").ok()
    assert (outcome.stdout.split(), outcome.stderr) == ([] if " " in missing else list(YAML_FOR_CPU), "")
    assert not (run.folder / "ran").exists()


@pytest.mark.usefixtures("configs")
@pytest.mark.parametrize(
    ("line", "for_cpu"),
    [
        *((line, True) for line in ("plain.json", "--config=plain.toml", "config=plain.toml", "--fast plain.toml")),
        ("-c gpu.json -c plain.json", True),
        ("-c gpu.json -o Global.use_gpu=False", True),
        ("--cpu -c gpu.json", True),
        ("-c plain.json --ngpu 1 --gpu_id 0 -o epochs=3 loader.device=cuda", True),
        ("-c plain.json -c gpu.json", False),
        ("-c plain.json -o Global.use_gpu=True", False),
        ("--use_gpu -c plain.json", False),
        ("-c plain.json --use_g true", False),
        ("-c plain.json --opts use_gpu True", False),
        ("-c global.toml -d cuda", False),
        ("-c global.toml --gpu 0", False),
        ("--output plain.json", False),
        ("--save-results=plain.json", False),
        ("-c missing.json", False),
        ("-- plain.json", False),
    ],
)
def test_the_command_line_beats_a_config(line, for_cpu):
    assert asks_for_cpu(line.split()) is for_cpu


@pytest.mark.posix("a named pipe")
def test_a_pipe_or_a_folder_is_left_to_the_program(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "folder.toml").mkdir()
    assert not asks_for_cpu([str(tmp_path / "pipe.json"), str(tmp_path / "folder.toml")])


@pytest.mark.usefixtures("configs", "probe")
@pytest.mark.parametrize(("name", "on_cpu"), [("plain.toml", True), ("broken.toml", False)])
def test_the_gpu_is_hidden_before_the_script_begins(run, name, on_cpu):
    program = "from probe import *; print(upload(), sees_gpu())"
    outcome = run.bare(program, "--config", name, env={"FORCECPU": "follow", "FORCECPU_QUIET": "1"}, gpu=True).ok()
    assert (outcome.stdout, outcome.stderr) == (f"{on_cpu} {not on_cpu}\n", "")
