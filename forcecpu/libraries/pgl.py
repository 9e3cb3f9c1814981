"""A graph in unified memory is read by the GPU from the host's memory. On a CPU it is an ordinary tensor."""

from ..rules.vocabulary import Rule, needs_gpu

NAME = "PGL"
FRAMEWORK = "paddle"
TESTED = {"pgl": ["2.2.6"]}
RULES = [
    Rule(target, uva=needs_gpu(False))
    for target in ("pgl:Graph.tensor", "pgl.utils.edge_index:EdgeIndex.tensor", "pgl.utils.helper:to_paddle_tensor")
]
