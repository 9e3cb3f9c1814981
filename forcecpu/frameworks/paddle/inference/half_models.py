"""Inference models that were exported in half precision, which a CPU can run only as float32 copies."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from ....accounting import errors
from ..compat import TensorDesc, core
from ..precision import rounding

_TYPES = core.VarDesc.VarType
_HALVES = {int(_TYPES.FP16): "float16", int(_TYPES.BF16): "bfloat16"}
_JSON_HALVES = {"0.t_f16": "float16", "0.t_bf16": "bfloat16"}
_JSON_TYPE = re.compile(rb'"0\.t_b?f16"')
_JSON_DTYPE = re.compile(rb'("1\.a_dtype",\s*"D":\s*)"b?float16"')
_CHUNK = 2**24


class Float32Copy:
    """The copy's files last as long as this object. `outputs` has each output's half dtype, or None."""

    def __init__(self, program: bytes, outputs: list[str | None], program_file: str, params_file: str) -> None:
        self.outputs = outputs
        folder = tempfile.mkdtemp(prefix="forcecpu-", dir=_temporary_folder())
        weakref.finalize(self, _remove, folder, os.getpid())
        self.files = [os.path.join(folder, name) for name in (f"model{os.path.splitext(program_file)[1]}", "weights")]
        with open(self.files[0], "wb") as file:
            file.write(program)
        with open(params_file, "rb") as source, open(self.files[1], "wb") as target:
            _widen_weights(source, target)


def _temporary_folder() -> str:
    """On Windows Paddle opens only ASCII paths, and a user's TEMP has their name in it. The system's is for all."""
    folder = tempfile.gettempdir()
    return folder if os.name != "nt" or folder.isascii() else os.path.expandvars(r"%SystemRoot%\Temp")


def _remove(folder: str, owner: int) -> None:
    # A forked worker must not take the files from its parent.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def float32_copy(config: Any) -> Float32Copy | None:
    """None for a model with no half precision in it, and for one that Paddle has to find fault with."""
    if config.model_from_memory() or not all(map(os.path.isfile, (config.prog_file(), config.params_file()))):
        return None
    with open(config.prog_file(), "rb") as file:
        program = file.read()
    try:
        widened = (_widen_json if config.prog_file().endswith(".json") else _widen_protobuf)(program)
        return widened and Float32Copy(*widened, config.prog_file(), config.params_file())
    except (ValueError, LookupError, RuntimeError, struct.error, DecodeError):
        return None
    except OSError as error:
        folder = "TEMP to a folder whose path is ASCII" if os.name == "nt" else "TMPDIR"
        hint = f"Its float32 copy could not be written ({error}): set {folder}, or export the model in float32."
        raise errors.unsupported("A predictor for a half-precision model", hint) from error


def _widen_json(program: bytes) -> tuple[bytes, list[str | None]] | None:
    if not _JSON_TYPE.search(program):
        return None
    operators = json.loads(program)["program"]["regions"][0]["blocks"][0]["ops"]
    outputs = [_JSON_HALVES.get(each["O"][0]["TT"]["D"][0]["#"]) for each in operators if each["#"] == "1.fetch"]
    return _JSON_DTYPE.sub(rb'\1"float32"', _JSON_TYPE.sub(b'"0.t_f32"', program)), outputs


def _widen_protobuf(program: bytes) -> tuple[bytes, list[str | None]] | None:
    description = core.ProgramDesc(program)
    blocks = [description.block(index) for index in range(description.num_blocks())]
    halves = {}
    for variable in (variable for block in blocks for variable in block.all_vars()):
        if variable.type().name in ("LOD_TENSOR", "DENSE_TENSOR") and int(variable.dtype()) in _HALVES:
            halves[variable.name()] = _HALVES[int(variable.dtype())]
            variable.set_dtype(_TYPES.FP32)
    if not halves:
        return None
    outputs = {}
    for operator in _operators(blocks):
        if operator.type() == "fetch":
            outputs[operator.attr("col")] = halves.get(operator.input("X")[0])
        for name in operator.attr_names():
            if name.endswith("dtype") and operator.attr(name) in list(_HALVES):
                operator._set_attr(name, int(_TYPES.FP32))
    return description.serialize_to_string(), [outputs[column] for column in sorted(outputs)]


def _operators(blocks: list[Any]) -> Iterator[Any]:
    return (block.op(index) for block in blocks for index in range(block.op_size()))


def _widen_weights(source: BinaryIO, target: BinaryIO) -> None:
    """Each tensor is: a version, its levels of detail, a version, a description, and its values."""
    while header := source.read(12):
        for _ in range(struct.unpack("<IQ", header)[1]):
            size = source.read(8)
            header += size + source.read(struct.unpack("<Q", size)[0])
        sizes = source.read(8)
        description = TensorDesc.FromString(source.read(struct.unpack("<Ii", sizes)[1]))
        kind = _HALVES.get(description.data_type)
        left = math.prod(description.dims) * core.size_of_dtype(_TYPES(description.data_type))
        description.data_type = int(_TYPES.FP32) if kind else description.data_type
        target.write(header + sizes + description.SerializeToString())
        while left:
            chunk = source.read(min(left, _CHUNK))
            if not chunk:
                raise ValueError("the weights end early")
            left -= len(chunk)
            stored = np.float16 if kind == "float16" else np.uint16
            target.write(rounding.widened(np.frombuffer(chunk, stored)).tobytes() if kind else chunk)
