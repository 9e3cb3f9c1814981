"""map_location decides where a checkpoint's tensors land. Without it, each comes back to its place."""

import io

import torch


def places_after_loading(is_zip, where):
    file = io.BytesIO()
    torch.save([torch.ones(2).cuda(), torch.ones(2)], file, _use_new_zipfile_serialization=is_zip)
    return ["cpu" if x.cpu() is x else "gpu" for x in torch.load(io.BytesIO(file.getvalue()), map_location=where)]


for is_zip in (True, False):
    assert places_after_loading(is_zip, None) == ["gpu", "cpu"]
    assert places_after_loading(is_zip, "cuda:0") == ["gpu", "gpu"]
    assert places_after_loading(is_zip, "cpu") == places_after_loading(is_zip, {"cuda:0": "cpu"}) == ["cpu", "cpu"]
