"""Tensors, places and configs give the GPU's answer where it decides something, and agree with one another.

PYTEST_DONT_REWRITE: the assert statements are the subject here, and forcecpu reads their bytecode.
"""

import paddle
import pytest

import forcecpu
from tests.paddle.helpers import PADDLE_3, gpu_of, on_host, paddle_3_only, shares_memory

either_default = pytest.mark.parametrize("default", ["cpu", "gpu"])

QUESTIONS = [
    "x.place.is_gpu_place()",
    "not x.place.is_cpu_place()",
    "'gpu' in str(x.place)",
    "repr(x.place).startswith('Place(gpu')",
    "f'{x.place}' != 'Place(cpu)'",
    "not x.place._equals(paddle.CPUPlace())",
    "x.place._equals(paddle.CUDAPlace(1))",
    "x.place.gpu_device_id() == 1",
]
if PADDLE_3:
    QUESTIONS += ["x.is_cuda", "x.place != paddle.CPUPlace()", "x.place == paddle.CUDAPlace(1)", "x.get_device() >= 0"]
    QUESTIONS += ["paddle.get_device(x) == 1", "x.device.type == 'cuda'", "x.device != 'cpu'", "x.device.index == 1"]
    QUESTIONS += ["'cuda' in str(x.device)", "x.device == paddle.device('cuda:1')"]
SHAPES = [
    "n = 0\nif {}:\n    n = 1",
    "n = 1 if {} else 0",
    "n = len([x for x in [x] if {}])",
    "n = 0\nif {0}:\n    n += 1\nelif {0}:\n    n += 2",
]


@either_default
def test_every_spelling_decides_as_on_a_gpu(default):
    paddle.set_device(default)
    host, wrong = on_host([1.0]), []
    for source in (shape.format(question) for question in QUESTIONS for shape in SHAPES):
        for x, expected in ((host * 2, 0), (host.cuda(1) * 2, 1)):
            exec(compile(source, "program.py", "exec"), names := {"x": x, "paddle": paddle})
            wrong += [(source, expected)] * (names["n"] != expected)
    assert not wrong, wrong


def test_a_branch_that_downloads_makes_its_copy():
    def download(x):
        return x if x.place.is_cpu_place() else x.cpu()

    paddle.set_device("gpu")
    on_gpu, host = paddle.ones([1]), on_host([1.0])
    assert not shares_memory(download(on_gpu), on_gpu) and download(host) is host


def test_people_can_still_see_that_a_tensor_is_on_the_cpu(capsys):
    place = paddle.set_device("gpu")
    x = paddle.ones([1]) * 2
    assert x.place.is_cpu_place() and not x.place.is_gpu_place()
    assert str(x.place) == "Place(cpu)"
    assert isinstance(place, paddle.CPUPlace)
    print(x.place, x.place.is_gpu_place(), f"{x.place}")
    assert capsys.readouterr().out == "Place(cpu) False Place(cpu)\n"


def test_a_complete_cpu_version_is_chosen():
    def leaky(x):
        if x.place.is_gpu_place():
            import never_compiled_kernel

            return never_compiled_kernel.leaky(x)
        return paddle.nn.functional.leaky_relu(x, 0.5)

    assert leaky(on_host([-2.0, 2.0]).cuda()).tolist() == [-1, 2]


def test_pretend_always_has_no_exceptions(capsys):
    forcecpu.enable(pretend="always")
    x = on_host([1.0]).cuda(1)
    print(x.place, x.place.is_cpu_place(), x.cpu().place, isinstance(paddle.CUDAPlace(0), paddle.CPUPlace))
    assert capsys.readouterr().out == "Place(gpu:1) False Place(cpu) False\n"


def test_a_place_is_an_instance_of_its_own_class_alone():
    classes = (paddle.CPUPlace, paddle.CUDAPlace, paddle.XPUPlace, paddle.CUDAPinnedPlace)
    places = (paddle.CPUPlace(), paddle.CUDAPlace(0), paddle.XPUPlace(0), paddle.CUDAPinnedPlace())
    for place, own in zip(places, classes):
        assert [cls for cls in classes if isinstance(place, cls)] == [own]
        for either in (classes, classes[::-1]):
            assert (1 if isinstance(place, either) else 0) == 1


def test_no_answer_depends_on_a_name():
    def predict_batch(place, pin_memory=True):
        return 1 if isinstance(place, paddle.CUDAPlace) else 0

    paddle.set_device("gpu")
    assert [predict_batch(place) for place in (paddle.CPUPlace(), paddle.CUDAPlace(0))] == [0, 1]


def test_tensors_compare_by_their_places():
    host = on_host([1.0])
    tensors = [host, host * 2, host.cuda(0), host.cuda(0) * 2, host.cuda(1)]
    assert [[n for n, y in enumerate(tensors) if x.place._equals(y.place)] for x in tensors[::2]] == [
        [0, 1],
        [2, 3],
        [4],
    ]


@paddle_3_only
@pytest.mark.parametrize("attribute", ["place", "device"])
def test_places_are_keys(attribute):
    host, groups = on_host([1.0]), {}
    for x in (host, host.cuda(0), host.cuda(1), host * 2, host.cuda(0) * 2):
        groups.setdefault(getattr(x, attribute), []).append(gpu_of(x))
    assert list(groups.values()) == [[None, None], [0, 0], [1]]


def test_the_default_device_is_the_gpu_once_the_program_has_asked_for_one():
    on_host([1.0]).cuda()
    batch = 64 if paddle.get_device().startswith("gpu") else 4
    assert batch == 64


def test_a_program_that_insists_on_a_gpu_has_it_by_default():
    weights = paddle.ones([1])
    assert paddle.is_compiled_with_cuda()
    assert gpu_of(weights) == 0


@paddle_3_only
def test_a_question_in_a_translated_function():
    @paddle.jit.to_static(full_graph=False)
    def scale(x):
        y = x + 1
        if x.place.is_gpu_place():
            y = y * 3
        return y

    assert [scale(x).item() for x in (on_host([1.0]).cuda(), on_host([1.0]))] == [6, 2]


def test_a_config_reads_back_what_it_was_given():
    inference = paddle.inference
    config = inference.Config()
    config.enable_tensorrt_engine()
    assert (config.use_gpu(), config.tensorrt_engine_enabled()) == (False, False)
    config.enable_use_gpu(256, device_id=1)
    config.enable_tensorrt_engine(1 << 20, 1, 3, inference.PrecisionType.Half)
    config.set_trt_dynamic_shape_info({"x": [1]}, {"x": [4]}, {"x": [2]})
    for each in (config, inference.Config(config)):
        assert (each.gpu_device_id(), each.memory_pool_init_size_mb()) == (1, 256)
        assert each.tensorrt_engine_enabled() and each.tensorrt_dynamic_shape_enabled()
        assert each.tensorrt_precision_mode() == inference.PrecisionType.Half
        assert 0 < each.fraction_of_gpu_memory_for_pool() < 1 and (8 if each.use_gpu() else 1) == 8
    config.disable_gpu()
    assert (8 if config.use_gpu() else 1) == 1
