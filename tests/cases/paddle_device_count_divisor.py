"""Both ways of counting cards are used as divisors."""

import paddle

per_card = 840 // paddle.device.cuda.device_count()
cards = paddle.base.core.get_cuda_device_count()
assert paddle.ones([per_card]).sum().item() * cards == 840.0
assert 840 // cards == per_card
