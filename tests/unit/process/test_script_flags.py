import shlex

import pytest

from forcecpu.process.script_flags import asks_for_cpu

FOR_CPU = """
--use_gpu=False | --use-gpu false | --USE_GPU FALSE | --useGpu=no | -use_gpu 0 | --use_gpu=off | --use_gpu "'False'"
--use_cuda 0 | --use_cuda=-1 | --with_gpu false | --enable-cuda=0 | --gpu False | --cuda=false
--no-cuda | --no_gpu | --nocuda | --no-use_gpu | --nouse_gpu | --disable-cuda | --no_cuda True | --no-cuda 5
--cpu | --cpu input.mp4 | --cpu --verbose | --cpu=true | --use_cpu | --cpu-only | --only_cpu | --force-cpu
--device cpu | --device=CPU | --device cpu:0 | --device -1 | --devices cpu | --device_type cpu | --accelerator cpu
--gpu -1 | --gpu=-1 | --gpus -1 | --gpu_ids -1 | --gpu-id=-1 | --gpu_ids "[-1]" | --device_id -1 | --gpu ""
--ngpu 0 | --num_gpus=0 | --trainer.accelerator=cpu | +trainer.accelerator=cpu | device=cpu | --opts MODEL.DEVICE cpu
-o Global.use_gpu=False | -o use_gpu=false weights=a | -oGlobal.use_gpu=False | --opt=Global.use_gpu=False
-o Global.device=cpu Global.epochs=2 | --use_gpu=True --use_gpu=False | --device cuda --cpu | --gpu 0 --gpu -1
--use_gpu=False --gpu_id 0 | --use_gpu False --use_xpu False | --use_gpu=False --gpu_mem 500 --cpu_threads 4
--cpu --device /dev/video0 | --device cpu --devices 1 | --no_cuda --ngpu 1 | --no-cuda --gpus 2 | --ngpu 0 --gpu_id 0
--cpu -c base | --device cpu --dev dev.txt | --device cpu loader.device=cuda | --use_gpu=False --use_amp
"""
NOT_FOR_CPU = """
--use_gpu | --use_gpu=True | --use-gpu 1 | --cuda | --gpu 0 | --gpus 0,1 | --gpu_ids 0 | --device cuda:0 | --device 0
--cpu_threads 4 | --cpu_threads 1 | --cpu 4 | --cpus 2 | --num_cpu 1 | --cpu-offload | --offload_device cpu
--no-cuda-graph | --use_gpu_nms false | --gpu_mem 0 | --cudnn false | --devices -1 | --use_xpu False | --device
--name cpu | cpu | model.cpu | --output no-cuda | --prompt "run on device=cpu" | --device cpuset | -- --cpu
--cpu=False | --use_cpu false | --no_cuda=False | --no-cpu | --use_gpu=False --use_gpu=True | --cpu --device cuda
--gpu -1 --gpu 0 | --gpu_ids -1 --gpu_ids 0,1 | --no-cuda --cuda | --ngpu 2 | --use_xpu True --use_gpu False
-o Global.use_gpu=False Global.use_gpu=True | - | = | -= | --device cpu --dev cuda | --use_gpu=0 --use_g=1
loader.device=cpu | -o Eval.loader.use_gpu=False | --ngpu 0 --ngpu 1
"""


def command_lines(table):
    return [line.strip() for line in table.strip().replace("\n", "|").split("|")]


def test_reads_flags_as_people_type_them():
    assert [line for line in command_lines(FOR_CPU) if not asks_for_cpu(shlex.split(line))] == []


def test_is_not_taken_in_by_look_alikes_or_overruled_flags():
    assert [line for line in ["", *command_lines(NOT_FOR_CPU)] if asks_for_cpu(shlex.split(line))] == []


@pytest.mark.usefixtures("probe")
@pytest.mark.parametrize("way", ["runner", "variable", "import"])
@pytest.mark.parametrize(("flag", "on_cpu"), [("--use_gpu=False", True), ("--use_gpu=True", False)])
def test_follow_mode_obeys_the_flag_and_children_inherit_the_decision(run, way, flag, on_cpu):
    program = f"""
        {"import forcecpu.follow" if way == "import" else ""}
        import subprocess, sys
        from probe import upload, sees_gpu
        print(upload(), sees_gpu(), flush=True)
        subprocess.run([sys.executable, "-c", "from probe import *; print(upload(), sees_gpu())"], check=True)
    """
    if way == "runner":
        outcome = run(program, flag, options=["--mode", "follow"], gpu=True)
    else:
        outcome = run.bare(program, flag, env={"FORCECPU": "follow" if way == "variable" else None}, gpu=True)
    assert outcome.ok().stdout == f"{on_cpu} {not on_cpu}\n" * 2
