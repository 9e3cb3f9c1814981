"""A detector beside the torch model runs in cv2.dnn, with the CUDA backend and target."""

import cv2
import numpy as np
import onnx.parser
import torch

graph = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 13]> g (float[1,2] x) => (float[1,2] y) {y = Relu(x)}'
)
net = cv2.dnn.readNetFromONNX(np.frombuffer(graph.SerializeToString(), np.uint8))
net.setPreferableBackend(cv2.dnn.DNN_BACKEND_CUDA)
net.setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA)
net.setInput(np.float32([[-1, 2]]))
assert torch.from_numpy(net.forward()).cuda().tolist() == [[0, 2]]
