"""How CUDA's autocast treats the operators that it casts. Those that are in no list get float32."""

import re

LOWERED = re.compile(
    r"_?convolution|conv(_transpose)?\dd|conv_tbc|prelu|add(mm|mv|r|bmm)|matmul|einsum|mm|mv|linear|b(addb)?mm"
    r"|chain_matmul|linalg_(vecdot|multi_dot)|(lstm|gru|rnn_tanh|rnn_relu)(_cell)?|scaled_dot_product_attention"
)
PROMOTED = re.compile(r"addc(div|mul)|atan2|bilinear|cross|v?dot|grid_sampler|index_put|tensordot|scatter_add")
ACCUMULATED = re.compile(r"(cum)?(sum|prod)|(log_)?softmax|linalg_(vector|matrix)_norm")
