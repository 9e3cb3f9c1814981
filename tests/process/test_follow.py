"""Follow mode on the frameworks' GPU builds, beside a control that touches the fake GPU."""

import pytest

pytestmark = pytest.mark.gpu_build

# The detector obeys its own switch, and the tracker has none.
PROGRAM = """
    import argparse
    import {framework}

    class Detector:
        def __init__(self, use_gpu=True):
            print(use_gpu, {weights})

    class Pipeline:
        def __init__(self, use_gpu=True):
            self.detector, self.tracker = Detector(), {tracker}

    parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
    parser.add_argument("--no_cuda", action="store_true")
    parser.add_argument("--ngpu", type=int, default=1)
    parser.add_argument("--config")
    parser.add_argument("--tell", action="store_true")
    Pipeline(use_gpu=False) if parser.parse_args().tell else Pipeline()
"""
PROGRAMS = {
    "torch": PROGRAM.format(
        framework="torch",
        weights="torch.empty(4, device='cuda' if use_gpu else 'cpu').device",
        tracker="torch.ones(8).cuda()",
    ),
    "paddle": PROGRAM.format(
        framework="paddle",
        weights="paddle.to_tensor([1.0], place='gpu:0' if use_gpu else 'cpu').place",
        tracker="paddle.to_tensor([1.0, 2.0])",
    ),
}


@pytest.fixture
def follow(run):
    run.write("job.args", "--no_c\n--ngpu=1\n")
    run.write("job.yml", "Global:\n  use_gpu: false\n")
    run.write("loader.json", '{"loader": {"device": "cpu"}}')

    def follow(framework, *arguments):
        options = ["--mode", "follow"]
        return run(PROGRAMS[framework], *arguments, options=options, venv=f"{framework}-gpu", gpu=True).ok()

    return follow


@pytest.mark.parametrize("framework", PROGRAMS)
def test_the_control_keeps_the_gpu(follow, framework):
    outcome = follow(framework, "--config", "loader.json")
    assert outcome.stdout.startswith("True") and outcome.gpu_uses and not outcome.records


@pytest.mark.parametrize(
    ("framework", "argument"),
    [*((name, way) for name in PROGRAMS for way in ("--tell", "@job.args")), ("paddle", "--config=job.yml")],
)
def test_the_gpu_is_left_alone(follow, framework, argument):
    outcome = follow(framework, argument)
    assert outcome.stdout in ("False cpu\n", "False Place(cpu)\n") and not outcome.gpu_uses
    *outer, record = outcome.of_kind("constructor")
    assert [each["api"] for each in outer] == ([] if argument == "--tell" else ["__main__.Pipeline"])
    assert (record["api"], record["framework"]) == ("__main__.Detector", framework)
    assert record["inside"] == ["__main__.Pipeline"]
    assert [(each["line"], each["inside"]) for each in outcome.of_kind("allocation")] == [(10, record["inside"])]


def test_attrs_pydantic_dill_and_paddles_places_and_tracer(run):
    program = """
        import attrs, dill, paddle, pydantic

        @attrs.define
        class Tracker:
            use_gpu: bool = True

        class Settings(pydantic.BaseModel):
            device: str = "cuda"
            size: int = 1

        class Doubling(pydantic.BaseModel):
            def __init__(self, size=1, **data):
                super().__init__(size=2 * size, **data)

        class More(Settings, Doubling):
            use_gpu: bool = True

        class Scale:
            def __init__(self, factor, use_gpu=True):
                self.factor = factor

        class Placed(paddle.nn.Layer):
            def __init__(self, place=paddle.CUDAPlace(0)):
                super().__init__()
                print(type(place) is paddle.CPUPlace)

        Placed()
        print(Tracker(), Settings(), More(), More(device="cuda:1"), sep="; ")
        saved = dill.dumps(Scale)
        print(b"wrapt" in saved, dill.loads(saved)(3).factor)

        def scaled(x):
            return x * Scale(2.0).factor

        print(paddle.jit.to_static(scaled, full_graph=True)(paddle.ones([1])).tolist())
    """
    assert run(program, "--cpu", venv="paddle-gpu", gpu=True).ok().stdout.splitlines() == [
        "True",
        "Tracker(use_gpu=False); device='cpu' size=1; device='cpu' size=2 use_gpu=False; "
        "device='cuda:1' size=2 use_gpu=True",
        "False 3",
        "[2.0]",
    ]
