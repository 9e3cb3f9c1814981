from harness import GPU, answer, finish, pick

# isort: split
import numpy as np
import onnx.parser
import onnxruntime as ort

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    square (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
""").SerializeToString()
x = np.array([[1, 2], [3, 4]], "float32")
gpu = pick("cuda", "cpu")

for options in (
    {"providers": ["CUDAExecutionProvider"]},
    {"providers": [("TensorrtExecutionProvider", {"trt_fp16_enable": True}), ("CUDAExecutionProvider", {})]},
    {"providers": ["CUDAExecutionProvider", "CPUExecutionProvider"], "provider_options": [{"device_id": 1}, {}]},
):
    session = ort.InferenceSession(model, **pick(options, {}))
    answer(str(options), [session.run(None, {"x": x}), session.get_providers()])
session.set_providers([pick("CUDAExecutionProvider", "CPUExecutionProvider")])
if GPU:
    assert session.get_providers()[0] == "CUDAExecutionProvider" and ort.get_device() == "GPU"
    available = ort.get_available_providers()
    if "TensorrtExecutionProvider" not in available:
        raise RuntimeError("install the GPU wheel")
answer("only asked", [ort.get_device(), "CUDAExecutionProvider" in ort.get_available_providers()])

source = x.copy()
uploaded = ort.OrtValue.ortvalue_from_numpy(pick(source, x), gpu, 0)
source += 100
result = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, gpu, 0)
binding = session.io_binding()
binding.bind_input("x", gpu, 0, np.float32, [2, 2], uploaded.data_ptr())
binding.bind_ortvalue_output("y", result)
session.run_with_iobinding(binding)
answer("bound", result.numpy())
binding.bind_output("y", gpu)
session.run_with_iobinding(binding)
answer("allocated by the session", binding.copy_outputs_to_cpu())
finish("onnxruntime")
