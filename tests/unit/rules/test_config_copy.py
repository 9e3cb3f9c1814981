"""A nested key is changed in a copy, whatever kind of object the config is."""

import argparse
import collections
import dataclasses
import types

import pytest

from forcecpu.rules import config_copy

MODEL = object()


class KeyErrorDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class OwnNamespace(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


class Mirrored(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__.update(items)


@dataclasses.dataclass(frozen=True)
class Frozen:
    device: object
    model: object


class Slotted:
    __slots__ = ("device", "model")

    def __init__(self, device, model):
        self.device, self.model = device, model


class Delegating:
    """Keeps its values in an inner dict, which a shallow copy shares."""

    def __init__(self, **items):
        self.__dict__["inner"] = items

    def __getattr__(self, name):
        return self.inner[name]

    def __setattr__(self, name, value):
        self.inner[name] = value


class Forwarding:
    """Keeps its values in an inner object that is no dict."""

    def __init__(self, device, model):
        self.inner, self.model = Slotted(device, None), model

    device = property(lambda self: self.inner.device, lambda self, value: setattr(self.inner, "device", value))


def module(**items):
    made = types.ModuleType("config")
    vars(made).update(items)
    return made


BY_KEY = [dict, collections.OrderedDict, collections.UserDict, lambda **items: types.MappingProxyType(items)]
BY_ATTRIBUTE = [
    KeyErrorDict,
    Delegating,
    OwnNamespace,
    Mirrored,
    Frozen,
    Slotted,
    argparse.Namespace,
    collections.namedtuple("Pair", "device model"),
    module,
    lambda **items: type("Config", (), items),
    lambda **items: type("Config", (), items)(),
]


@pytest.mark.parametrize("make", [*BY_KEY, *BY_ATTRIBUTE, Forwarding])
def test_the_original_keeps_its_value_at_every_depth(make):
    get = (lambda config, key: config[key]) if make in BY_KEY else getattr
    config = make(device=make(device="cuda", model=1), model=2)
    changed = config_copy.replaced(config, ["device", "device"], "cpu")
    assert (get(get(config, "device"), "device"), get(get(changed, "device"), "device")) == ("cuda", "cpu")
    assert (get(get(changed, "device"), "model"), get(changed, "model")) == (1, 2)
    assert config_copy.read(changed, ["device", "device"]) == "cpu"


@pytest.mark.parametrize("make", [dict, collections.OrderedDict, *BY_ATTRIBUTE])
def test_other_values_are_shared_and_the_type_is_kept(make):
    config = make(device="cuda", model=MODEL)
    changed = config_copy.replaced(config, ["device"], "cpu")
    assert config_copy.read(changed, ["model"]) is MODEL
    assert type(changed) is type(config)


def test_indices_dotted_keys_and_missing_keys():
    config = {"stages": [{"gpu": 0}, ({"gpu": 1},)], "model.device": "cuda", "counts": collections.defaultdict(int)}
    assert config_copy.replaced(config, ["stages", "1", "0", "gpu"], -1)["stages"] == [{"gpu": 0}, ({"gpu": -1},)]
    assert config_copy.replaced(config, ["model", "device"], "cpu")["model.device"] == "cpu"
    assert config_copy.replaced(config, ["counts", "gpus"], 0)["counts"]["other"] == 0
    assert config_copy.read(config, ["counts", "gpus"]) is config_copy.ABSENT
    assert (
        config_copy.read(config, ["stages", "7"])
        is config_copy.read(config, ["nothing", "gpu"])
        is config_copy.UNREACHABLE
    )
    assert config == {"stages": [{"gpu": 0}, ({"gpu": 1},)], "model.device": "cuda", "counts": {}}
