"""The settings of selective and fallback mode, and what they do where there is no GPU."""

import pytest

from tests.harness.runner import assert_refused

SHOW = "import os; print(*(os.environ.get(name) for name in ('FORCECPU', 'FORCECPU_ONLY', 'CUDA_VISIBLE_DEVICES')))"


@pytest.mark.parametrize(
    ("options", "variables", "shown"),
    [
        (["--only", "a.B", "--only=c:d"], {}, "selective a.B,c:d None"),
        (["--only", "a.B"], {"FORCECPU": "redirect", "FORCECPU_ONLY": "c.D"}, "selective a.B None"),
        ([], {"FORCECPU_ONLY": " a.B, c.D,"}, "selective a.B,c.D None"),
        (["--only", "a.B"], {"FORCECPU": "fallback"}, "fallback a.B None"),
        (["--mode", "redirect"], {"FORCECPU_ONLY": "a.B"}, "redirect a.B -1"),
    ],
)
def test_targets_choose_selective_mode(run, options, variables, shown):
    assert run(SHOW, options=options, env=variables).ok().stdout.strip() == shown


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--only", "Detector"], ["'Detector' is not a target", "__main__.Class"]),
        (["--only="], ["empty"]),
        (["--only", "a.B", "--mode", "strict"], ["--only", "strict mode"]),
        (["--memory", "--mode", "fallback"], ["--memory", "fallback mode"]),
    ],
)
def test_bad_settings_are_refused(run, options, words):
    assert_refused(run("print(1)", options=options), *words)


def test_importing_the_functions_leaves_the_gpu_visible(run):
    program = f"from forcecpu.selective import keep_on_cpu, on_cpu\nwith on_cpu():\n    {SHOW}"
    assert run.bare(program).ok().stdout.strip() == "selective None None"
    assert run.bare(program, env={"FORCECPU": "0"}).ok().stdout.strip() == "0 None None"
    assert "while follow mode is waiting" in run.bare(program, env={"FORCECPU": "follow"}).stderr


def test_a_target_behaves_as_before_and_one_that_never_matched_is_reported(run):
    program = """
        import pickle

        class Owner:
            def __init__(self, items): self.items = items
            def __call__(self, item): self.items.append(item); return self.items
            def each(self):
                sent = yield 1
                try: yield sent
                except KeyError: return "done"
            @classmethod
            def make(cls): return cls([])
            @staticmethod
            def double(x): return 2 * x

        class Unused: pass

        items = []
        owner = Owner(items)
        assert owner(1) is items and pickle.loads(pickle.dumps(owner)).items == [1]
        assert type(Owner.make()) is Owner and owner.double(2) == Owner.double(2) == 4
        steps = owner.each()
        assert (next(steps), steps.send(5)) == (1, 5)
        try: steps.throw(KeyError())
        except StopIteration as end: print(end.value)
    """
    outcome = run(program, options=["--only", "__main__.Owner,__main__.Unused,absent.Model"]).ok()
    assert outcome.stdout.strip() == "done"
    assert outcome.stderr.splitlines() == [
        "forcecpu: __main__.Owner runs on the CPU",
        "forcecpu: --only __main__.Unused never matched: it was never called",
        "forcecpu: --only absent.Model never matched: its module was never imported",
    ]


def test_a_function_of_a_script_that_a_launcher_runs_is_found(run):
    run.write("script.py", "def part(): pass\npart()")
    outcome = run("import runpy; runpy.run_path('script.py', run_name='__main__')", options=["--only", "__main__.part"])
    assert outcome.ok().stderr.splitlines() == ["forcecpu: __main__.part runs on the CPU"]


@pytest.mark.framework
@pytest.mark.parametrize(
    ("framework", "options", "ones"),
    [("torch", ["--only", "__main__.part"], "torch.ones(2)"), ("paddle", ["--mode", "fallback"], "paddle.ones([2])")],
)
def test_with_no_gpu_the_mode_acts_as_redirect(run, framework, options, ones):
    program = f"import {framework}\ndef part(x): return x.cuda() + 1\nprint(part({ones}.cuda()).tolist())\n{SHOW}"
    outcome = run(program, options=options, venv="cpu").ok()
    assert outcome.stdout.startswith("[2.0, 2.0]\nredirect ")
    assert f"{framework} has no GPU here" in outcome.stderr and "never matched" not in outcome.stderr
    assert {record["action"] for record in outcome.of_kind("allocation")} == {"redirected"}


@pytest.mark.framework
@pytest.mark.parametrize(("framework", "ones"), [("torch", "torch.ones(2)"), ("paddle", "paddle.ones([2])")])
def test_the_same_holds_when_the_framework_came_first_and_after_any_other_mode(run, framework, ones):
    program = f"""
        import os, {framework}
        system = os.system
        import forcecpu.selective

        def check():
            assert os.environ["FORCECPU"] == "redirect" and ({ones}.cuda() + 1).tolist() == [2.0, 2.0]
            forcecpu.disable()
            assert os.system is system

        check()
        for mode in ("selective", "fallback"):
            for earlier in ("off", "redirect", "audit", "follow", "selective", "fallback"):
                forcecpu.enable(earlier)
                forcecpu.enable(mode)
                check()
    """
    assert "could not patch" not in run.bare(program, venv="cpu").ok().stderr


@pytest.mark.framework
def test_the_borders_fit_paddle_3_whose_gpu_build_the_fake_gpu_cannot_serve(run):
    program = """
        import copy, paddle, forcecpu.follow
        from forcecpu import enable, frameworks
        frameworks.backend("paddle").has_gpu = lambda: True
        enable("fallback", only="__main__.Detector")

        class Detector(paddle.nn.Linear): pass

        detector, x = Detector(2, 2), paddle.ones([1, 2])
        detector(x).sum().backward()
        paddle.optimizer.Adam(parameters=detector.parameters()).step()
        detector.set_state_dict(detector.state_dict())
        whole = paddle.nn.Sequential(copy.deepcopy(detector))
        whole.eval()
        assert whole(x).tolist() == detector(x).tolist()
    """
    stderr = run.bare(program, venv="cpu").ok().stderr
    assert [line for line in stderr.splitlines() if line.startswith("forcecpu: ")] == [
        "forcecpu: __main__.Detector runs on the CPU"
    ]
