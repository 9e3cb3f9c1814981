"""The functions of NVIDIA's libdevice, which the interpreter lacks, on NumPy arrays."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np


def _each(function: Callable[[float], float]) -> Callable[..., Any]:
    def element(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            # A lane that is masked may hold anything.
            return math.inf if x == 0 or x > 1 or function is math.lgamma else math.nan

    return np.vectorize(element, otypes=[np.float64])


def _round(x: Any) -> Any:
    """A tie goes away from zero."""
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x)


def _bits(count: Callable[[str], int]) -> Callable[..., Any]:
    return lambda x: np.vectorize(lambda each: count(np.binary_repr(each, 8 * x.itemsize)), otypes=[int])(x)


_SAME = """ceil floor trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fmod
    copysign ldexp fabs abs isnan isinf isfinite signbit add"""
_erfc = _each(math.erfc)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("div", "divide"), np.divide),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round),
    "sub": np.subtract,
    "mul": np.multiply,
    "llabs": np.abs,
    "finite": np.isfinite,
    "scalbn": np.ldexp,
    "erf": _each(math.erf),
    "erfc": _erfc,
    "lgamma": _each(math.lgamma),
    "tgamma": _each(math.gamma),
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: np.power(10.0, x),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "fma": lambda x, y, z: x * y + z,
    "popc": _bits(lambda bits: bits.count("1")),
    "clz": _bits(lambda bits: len(bits) - len(bits.lstrip("0"))),
    "ffs": _bits(lambda bits: bits[::-1].find("1") + 1),
}
_ROUNDINGS = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def compute(symbol: str, operands: list[Any], dtype: Any) -> Any:
    name = re.sub(r"^__nv_(fast_)?", "", symbol)
    if "_as_" in name:
        return operands[0].view(dtype)
    if found := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_r(.)", name):
        return to_integer(_ROUNDINGS[found[1]](operands[0]), dtype)
    if re.fullmatch(r"\w+2(float|double)_rn", name):
        return operands[0].astype(dtype)
    # A letter at either end gives the type, and `_rn` is the usual rounding.
    name = re.sub(r"_rn$", "", name)
    for stem in (name, re.sub(r"(f|d|ll)$", "", name), re.sub(r"^[fd]|f$", "", name)):
        if stem in _FUNCTIONS:
            result = _FUNCTIONS[stem](
                *(each.astype(np.float64) if each.dtype.kind == "f" else each for each in operands)
            )
            return np.asarray(result).astype(dtype)
    raise NotImplementedError(f"libdevice's {symbol}")


def to_integer(data: Any, dtype: Any) -> Any:
    """As on a GPU, what is out of range becomes the nearest integer, and NaN becomes 0."""
    limits, data = np.iinfo(dtype), data.astype(np.float64)
    result = np.nan_to_num(data).clip(limits.min, limits.max).astype(dtype)
    # The largest 64-bit integer is no float.
    return np.where(data >= limits.max, dtype.type(limits.max), result)
