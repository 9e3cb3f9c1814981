"""What a rule does to a call, in each mode."""

import pytest

RULES = {"project.Detector": {"use_gpu": False, "cfg.model.device": "cpu"}}


def test_an_argument_is_forced_however_it_is_passed(ruled):
    program = """
        from project import Detector
        print(Detector("w", True).use_gpu)
        print(Detector(use_gpu=True).use_gpu)
        print(Detector().use_gpu)
        print(Detector(use_gpu=False).use_gpu)
        config = {"model": {"device": "cuda:1"}}
        print(Detector(use_gpu=False, cfg=config).cfg, config)
    """
    outcome = ruled(RULES, program).ok()
    assert outcome.stdout == "False\n" * 4 + "{'model': {'device': 'cpu'}} {'model': {'device': 'cuda:1'}}\n"
    assert [(r["line"], r["device"]) for r in outcome.records] == [(2, "cuda"), (3, "cuda"), (4, "cuda"), (7, "cuda:1")]
    assert {(r["kind"], r["api"], r["action"]) for r in outcome.records} == {
        ("constructor", "project.Detector", "redirected")
    }
    assert "never matched" not in outcome.stderr


def test_methods_functions_and_inherited_arguments(ruled):
    rules = {f"project.{name}": {"device": "cpu"} for name in ("Detector.load", "Detector.warm", "build")}
    rules["project.models.Small"] = {"use_gpu": False}
    program = """
        import inspect, pickle
        from project.models import Detector, Small, build
        print(Small.load("cuda"), Detector().warm(), Detector.warm(2, "cuda"), build())
        print(Small("w", True).use_gpu, Detector().use_gpu)
        print(inspect.signature(Detector.load), pickle.loads(pickle.dumps(build)) is build)
    """
    lines = ruled(rules, program).ok().stdout.splitlines()
    assert lines == ["cpu (1, 'cpu') (2, 'cpu') {'device': 'cpu'}", "False True", "(device='cuda') True"]


def test_a_base_constructor_called_by_its_class(ruled):
    program = """
        from project import Detector
        class Own(Detector):
            def __init__(self):
                Detector.__init__(self, "w", True)
        print(Own().use_gpu, Detector("w", True).use_gpu)
    """
    assert ruled(RULES, program).ok().stdout == "False False\n"


@pytest.mark.framework
def test_a_constructor_moved_to_the_cpu_gets_a_gpus_autocast(ruled):
    program = """
        import torch, project
        project.Detector(use_gpu=True)
        with torch.autocast("cuda"):
            print((torch.ones(2, 2) @ torch.ones(2, 2)).dtype)
    """
    assert ruled(RULES, program).ok().stdout == "torch.float16\n"


def test_allocations_are_tied_to_the_constructors_around_them(ruled, probe):
    program = """
        from probe import upload
        class Inner:
            def __init__(self):
                upload()
                raise KeyError("its own")
        class Outer:
            def __init__(self):
                Inner()
        try:
            Outer()
        except KeyError:
            upload()
    """
    outcome = ruled({"__main__.Inner": {}, "__main__.Outer": {}}, program).ok()
    assert [(r["line"], r["inside"]) for r in outcome.records] == [
        (10, []),
        (8, ["__main__.Outer"]),
        (4, ["__main__.Outer", "__main__.Inner"]),
        (12, []),
    ]


def test_strict_blocks_a_request_but_not_a_default(ruled):
    program = "from project import Detector\nprint(Detector().use_gpu)\nDetector(use_gpu=True)"
    outcome = ruled(RULES, program, "--mode", "strict")
    assert (outcome.status, outcome.stdout) == (1, "False\n")
    assert "GpuAttemptError: project.Detector asked for cuda" in outcome.stderr
    assert [record["action"] for record in outcome.records] == ["redirected", "blocked"]


def test_audit_logs_and_changes_nothing(ruled):
    outcome = ruled(RULES, "from project import Detector\nprint(Detector().use_gpu)", "--mode", "audit").ok()
    assert (outcome.stdout, [record["action"] for record in outcome.records]) == ("True\n", ["allowed"])


def test_follow_waits_for_a_constructor_to_be_told_cpu(ruled):
    rules = {**RULES, "project.build": {"batch": 1, "cpu_threads": 4}, "__main__.Pipeline": {"device": "cpu"}}
    program = """
        import os, project
        class Pipeline:
            def __init__(self, device="cpu"):
                self.part = project.Detector(use_gpu=device == "cpu")
        project.build(batch=1, cpu_threads=4)
        print(Pipeline().part.use_gpu, Pipeline("cuda").part.use_gpu, os.environ["FORCECPU"])
        print(Pipeline("cpu").part.use_gpu, os.environ["FORCECPU"], os.environ["CUDA_VISIBLE_DEVICES"])
    """
    outcome = ruled(rules, program, "--mode", "follow").ok()
    assert outcome.stdout == "True False follow\nFalse redirect -1\n"
    assert [(r["api"], r["inside"]) for r in outcome.records] == [("project.Detector", ["__main__.Pipeline"])]


def test_follow_heeds_the_flag_over_a_config_that_still_says_gpu(ruled):
    rules = {**RULES, "project.build": {"use_xpu": False}, "__main__.main": {}}
    program = """
        import os, project
        def main():
            project.build(use_xpu=False)
            print(os.environ["FORCECPU"])
            print(project.Detector(use_gpu=False, cfg={"model": {"device": "cuda"}}).cfg)
        main()
    """
    assert ruled(rules, program, "--mode", "follow").ok().stdout == "follow\n{'model': {'device': 'cpu'}}\n"


def test_a_gpu_default_is_logged_beside_an_argument_that_says_cpu(ruled):
    outcome = ruled(RULES, "import project; project.Detector(cfg={'model': {'device': 'cpu'}})", "--mode", "strict")
    assert [record["action"] for record in outcome.ok().records] == ["redirected"]


def test_a_config_that_cannot_be_changed_is_a_clear_error(ruled):
    program = """
        import project
        class Locked:
            device = property(lambda self: "cuda")
        project.Detector(cfg={"model": Locked()})
    """
    outcome = ruled(RULES, program)
    assert outcome.status == 1
    assert "program.py:4" in outcome.stderr and "cfg.model.device cannot be changed in a copy" in outcome.stderr


def test_a_users_rule_joins_ours_for_the_same_target(ruled, run):
    run.write("pgl.py", "class Graph:\n    def tensor(self, inplace=True, uva=False):\n        print(inplace, uva)")
    outcome = ruled({"pgl.Graph.tensor": {"inplace": False}}, "import pgl; pgl.Graph().tensor(uva=True)").ok()
    assert (outcome.stdout, len(outcome.records)) == ("False False\n", 1)
