"""Puts stand-ins in the place of a framework's GPU functions, and asks the policy about each call for them."""

from __future__ import annotations

from typing import Any, Callable

from ...accounting import errors, policy
from ...introspection import frames
from ...patching import names
from ...patching.patches import Patches

Function = Callable[..., Any]


class Stubs:
    """The stand-ins for one module. They run where the policy says CPU. A name that the module lacks is passed over.

    Calls that the framework makes for its own purposes are served too, but are no attempts of the program's.
    """

    framework: str

    def __init__(self, patches: Patches, module: Any, device: str, prefix: str | None = None) -> None:
        self.patches, self.module, self.device = patches, module, device
        self._prefix = prefix or names.label(module)

    def ask(self, kind: str, api: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Reports a request in the framework's own way, and returns the policy's decision."""
        raise NotImplementedError

    def requests(self, **stand_ins: Function) -> None:
        """For calls that need a GPU, and that strict mode therefore stops."""
        self._wrap_each("device", stand_ins)

    def queries(self, **stand_ins: Function) -> None:
        """For calls that only ask."""
        self._wrap_each("query", stand_ins)

    def kernels(self, **stand_ins: Function) -> None:
        """For operators that exist only for a GPU."""
        self._wrap_each("kernel", stand_ins)

    def silently(self, **stand_ins: Function) -> None:
        """For housekeeping that portable programs do unconditionally, and that allocates nothing."""
        for name, stand_in in stand_ins.items():
            self.patches.redirect(self.module, name, instead(stand_in), optional=True)

    def unsupported(self, hint: str, *functions: str) -> None:
        """For what has no CPU equivalent."""
        self.requests(**{name: refusing(f"{self._prefix}.{name}", hint) for name in functions})

    def wrapper(self, kind: str, name: str, stand_in: Function) -> Function:
        api = f"{self._prefix}.{name}"

        def serve(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if frames.called_by_framework():
                on_cpu = policy.on_cpu()
            elif kind == "query":
                return self._answer(api, stand_in if policy.on_cpu() else wrapped, args, kwargs)
            else:
                on_cpu = self.ask(kind, api, args, kwargs)
            return (stand_in if on_cpu else wrapped)(*args, **kwargs)

        def run_kernel(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not self.ask(kind, api, args, kwargs):
                return wrapped(*args, **kwargs)
            with policy.already_counted():
                return stand_in(*args, **kwargs)

        return run_kernel if kind == "kernel" else serve

    def _answer(self, api: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        answer = None
        try:
            answer = function(*args, **kwargs)
            return answer
        finally:
            policy.query(self.framework, api, self.device, answer=answer)

    def _wrap_each(self, kind: str, stand_ins: dict[str, Function]) -> None:
        for name, stand_in in stand_ins.items():
            wrapper = self.wrapper(kind, name, stand_in)
            self.patches.wrap(self.module, name, wrapper, optional=True, rebind=self.rebinds(kind, name))

    def rebinds(self, kind: str, name: str) -> bool:
        return True


def first_argument(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a function whose first parameter has several names, or is its only one."""
    return next(iter((*args, *kwargs.values())), None)


def instead(stand_in: Function) -> Function:
    """A wrapt wrapper that calls `stand_in` with the original's arguments."""
    return lambda wrapped, instance, args, kwargs: stand_in(*args, **kwargs)


def refusing(api: str, hint: str) -> Function:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise errors.unsupported(api, hint)

    return refuse


def nothing(*args: Any, **kwargs: Any) -> None:
    """The stand-in for a call that has no work to do on a CPU, where every operator has finished on return."""


def constant(value: object) -> Function:
    return lambda *args, **kwargs: value


def check_error(res: int) -> None:
    if res != 0:
        raise RuntimeError(f"CUDA error {res}")
