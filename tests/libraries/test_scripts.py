"""PaddleDetection's deployment scripts are in no package, so their rule is tested on an outline of them."""

import pytest

INFER = """
    import picodet_postprocess

    class Detector:
        def __init__(self, model_dir, device="CPU", run_mode="paddle"):
            print(device, run_mode)

    class DetectorPicoDet(Detector):
        def __init__(self, model_dir, device):
            super().__init__(model_dir, device, "trt_fp16")

    if __name__ == "__main__":
        Detector("model")
        DetectorPicoDet("model", "GPU")
"""


@pytest.mark.parametrize("script", ["infer.py", "other.py"])
def test_the_detector_is_logged_and_keeps_its_arguments(run, script):
    run.write("picodet_postprocess.py", "")
    run.write("infer.py", INFER)
    run.write("other.py", "import infer\ninfer.Detector('model')\ninfer.DetectorPicoDet('model', 'GPU')")
    outcome = run(run.folder / script).ok()
    assert outcome.stdout == "CPU paddle\nGPU trt_fp16\n"
    assert [(record["api"], record["device"]) for record in outcome.records] == [("infer.Detector", "GPU")]


def test_another_projects_script_of_that_name_is_left_alone(run):
    run.write("infer.py", INFER.replace("import picodet_postprocess", ""))
    assert run(run.folder / "infer.py").ok().records == []
