"""A deployment script asserts that its ONNX Runtime session got the CUDA provider."""

import onnx.parser
import onnxruntime
import paddle

graph = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float[2] x) => (float[2] y) {y = Relu(x)}')
session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CUDAExecutionProvider"])
assert "CUDAExecutionProvider" in session.get_providers(), "install the GPU wheel"
assert session.run(None, {"x": paddle.to_tensor([-1.0, 2.0]).numpy()})[0].tolist() == [0, 2]
