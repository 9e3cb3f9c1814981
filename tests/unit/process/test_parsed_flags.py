"""Follow mode hears what argparse has really parsed."""

import json
import sys

import pytest

# Each case is a parser's options, then command lines that ask for the CPU, then some that do not.
PARSERS = {
    "add('--use_gpu', type=lambda word: word == 'True', default=True); add('--user')": (
        ["--use_g False", "--use_=False", "--use_g True --use_g False", "@cpu.args", "--use_gpu True @cpu.args"],
        ["", "--use_g True", "--user False", "--use_gpu False --use_g True", "--use_gpu False @gpu.args"],
    ),
    "add('--use_gpu', action='store_true'); add('--gpu_id', default=0)": (["", "--gpu_id 1"], ["--use_gpu", "--use"]),
    "add('--no_cuda', action='store_true'); add('--ngpu', type=int, default=1)": (
        ["--no_c", "--no_c --ngpu 1", "--ng 2 --no_cuda", "--ng 0"],
        ["", "--ngpu 2"],
    ),
    "add('-d', '--device', default='cpu'); add('--gpus')": (["", "-d cpu", "-dcpu"], ["-d cuda", "-d 0", "--gpus 0,1"]),
    "add('--no-cuda', action='store_false')": (["--no-c"], [""]),
    "add('--slow', dest='cuda', action='store_false')": (["--slow"], [""]),
    "add('--host', dest='device', action='store_const', const='cpu', default='cuda')": (["--host"], [""]),
    "add('--cuda', action=argparse.BooleanOptionalAction, default=True)": (["--no-c"], ["", "--no-c --cu"]),
    "add('device', nargs='?', default='cuda'); add('--name')": (["cpu"], ["", "cuda", "--name cpu"]),
    "add('--gpu', type=int, default=-1)": ([""], ["--gp 0"]),
    "add('--gpu_ids', nargs='*', type=int, default=[0])": (["--gpu_i -1"], ["", "--gpu_i 0 1"]),
    "add('--device', type=Device, default=Device.GPU)": (["--dev host"], [""]),
    "add('--device', default='cuda'); parser.set_defaults(device='cpu')": ([""], ["--dev cuda"]),
    "add('--cpu', action='store_true'); add('--device'); add('--cpu_threads', default=1)": ([], ["", "--cpu_t 1"]),
    "add('--offload_device', default='cpu'); add('--loader.device', default='cpu')": ([], [""]),
    "add('--weights', default=Strict()); add('--gpus', default=Strict())": ([], [""]),
    "sub = parser.add_subparsers().add_parser; sub('train'); sub('eval').add_argument('--device', default='cpu')": (
        ["eval"],
        ["train", "eval --dev cuda"],
    ),
    "add('--config', default='cpu.json'); add('-x', dest='device'); add('-o', nargs='*')": (
        ["", "-o epochs=2"],
        ["--conf gpu.json", "-x cuda", "--conf cpu.json -x cuda", "-o Global.use_gpu=True"],
    ),
    "add('-c'); add('--use_gpu', action='store_true')": (["-c cpu.json"], ["-c gpu.json", "-c cpu.json --use"]),
    "add('-c', type=argparse.FileType()); add('--use_gpu', default=True)": (["@config.args"], [""]),
}
PROGRAM = """
    import argparse, enum, json, sys
    import forcecpu

    Device = enum.Enum("Device", {"CPU": "host", "GPU": "card"})
    class Strict:
        __eq__ = __bool__ = __getattr__ = None

    for options, line in json.load(sys.stdin):
        forcecpu.disable()
        sys.argv[1:] = line.split()
        forcecpu.enable("follow")
        parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
        add = parser.add_argument
        exec(options)
        parser.parse_args()
        print(forcecpu.is_enabled())
"""
FOLLOW = {"options": ["--mode", "follow"]}


def test_abbreviations_defaults_and_files_of_arguments(run):
    run.write("cpu.args", "--use_gpu\nFalse\n")
    run.write("gpu.args", "--use_g=True\n")
    run.write("config.args", "-c\ncpu.json\n")
    run.write("cpu.json", '{"use_gpu": false}')
    run.write("gpu.json", '{"use_gpu": true}')
    expected = {
        (options, line): str(for_cpu)
        for options, both in PARSERS.items()
        for for_cpu, lines in zip((True, False), both)
        for line in lines
        if sys.version_info >= (3, 9) or "BooleanOptionalAction" not in options
    }
    printed = run.bare(PROGRAM, stdin=json.dumps(list(expected))).ok().stdout.split()
    assert dict(zip(expected, printed)) == expected


@pytest.mark.parametrize(
    ("parse", "arguments", "is_heard"),
    [
        ("parser.parse_known_args()", ["--dev", "cpu", "--other"], True),
        ("parser.parse_intermixed_args()", ["--dev", "cpu"], True),
        ("parser.parse_intermixed_args()", ["--dev", "cuda"], False),
        ("parser.parse_args(sys.argv[1:])", [], True),
        ("parser.parse_args(iter(['--dev', 'cpu']))", [], True),
        ("parser.parse_args([]); parser.parse_args()", ["--dev", "cuda"], False),
        ("library.main(parser)", [], True),
        ("library.defaults(parser)", [], False),
        ("library.own_options(parser)", [], False),
        ("library.own_options(parser)", ["--dev", "cpu"], True),
    ],
)
def test_which_parses_speak_for_the_program(run, parse, arguments, is_heard):
    library = """
        def main(parser): parser.parse_args()
        def defaults(parser): parser.parse_args([])
        def own_options(parser): parser.parse_known_args()
    """
    program = f"""
        import argparse, sys, forcecpu, library
        parser = argparse.ArgumentParser()
        parser.add_argument("--device", default="cpu")
        {parse}
        print(forcecpu.is_enabled())
    """
    env = {"PYTHONPATH": run.write("site-packages/library.py", library).parent}
    assert run(program, *arguments, env=env, **FOLLOW).ok().stdout == f"{is_heard}\n"


@pytest.mark.parametrize("mode", ["follow", "redirect"])
def test_what_was_parsed_reaches_constructors(run, mode):
    program = """
        import argparse
        class Detector:
            def __init__(self, use_gpu=True): print(use_gpu)
        parser = argparse.ArgumentParser()
        parser.add_argument("--cuda", action="store_true")
        Detector(), print(parser.parse_args()), Detector()
    """
    assert run(program, options=["--mode", mode]).ok().stdout == "True\nNamespace(cuda=False)\nFalse\n"


@pytest.mark.parametrize("argument", ["--help", "--wrong", "@missing"])
def test_argparse_answers_as_it_does_without_forcecpu(run, argument):
    program = """
        import argparse, inspect
        parser = argparse.ArgumentParser("program", fromfile_prefix_chars="@")
        parser.add_argument("--device", default="cpu")
        print(inspect.signature(parser.parse_known_args))
        parser.parse_args()
    """
    ours, plain = run(program, argument, **FOLLOW), run.bare(program, argument)
    assert (ours.status, ours.stdout, ours.stderr) == (plain.status, plain.stdout, plain.stderr)
