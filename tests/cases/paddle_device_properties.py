"""The GPU's name, capability and memory choose a batch size."""

import paddle

props = paddle.device.cuda.get_device_properties()
major, minor = paddle.device.cuda.get_device_capability()
print(paddle.device.cuda.get_device_name().upper(), props.name, major * 10 + minor, props.multi_processor_count)
batch = min(3, props.total_memory // 2**20)
assert paddle.ones([batch, 2]).sum().item() == 6.0
