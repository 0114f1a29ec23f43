"""BFCL's backends, fresh for each use and called by name. No text is ever evaluated."""

import decimal
import inspect
import json
import threading
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from typing import Any, Self

import mpmath
from bfcl_eval.constants.executable_backend_config import (
    CLASS_FILE_PATH_MAPPING,
    MULTI_TURN_FUNC_DOC_FILE_MAPPING,
    STATELESS_CLASSES,
)

from protocol.bfcl.checker import private_module
from protocol.bfcl.multi_turn.limits import check_limits
from protocol.bfcl.sources import PACKAGE_DATA, read_entries
from protocol.bfcl.task import Call
from protocol.bfcl.tools import Function

BACKENDS = (
    "GorillaFileSystem",
    "MathAPI",
    "MessageAPI",
    "TicketAPI",
    "TradingBot",
    "TravelAPI",
    "TwitterAPI",
    "VehicleControlAPI",
)
ERROR_PREFIX = "Error during execution: "

# mpmath's precision and one of the weather reports are shared by the whole process.
_ONE_CALL_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Setup:
    classes: tuple[str, ...]
    initial_config: Mapping[str, Any]
    long_context: bool  # The backends pad their state and their results.


@dataclass(frozen=True)
class ToolResult:
    text: str  # What the model reads.
    error: str | None = None  # The type of the exception, if the tool raised one.


class Backends:
    """One conversation's backends. They share nothing with any other's."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    @cached_property
    def instances(self) -> dict[str, Any]:
        return {name: _loaded(name, self._setup) for name in self._setup.classes}

    def run(self, call: Call) -> ToolResult:
        """The result in the official harness's words, turned into text before a later call can change it."""
        ((name, arguments),) = call.items()
        instances = self.instances
        with _ONE_CALL_AT_A_TIME, decimal.localcontext(), mpmath.workprec(53):
            try:
                owner = owner_of(name, self._setup)
                if owner is None:
                    raise NameError(f"name {name!r} is not defined")
                check_limits(instances[owner], name, arguments)
                # A backend keeps the lists that it is given, its own default ones included.
                own = deepcopy(_list_defaults(owner, name) | arguments)
                return ToolResult(_as_text(getattr(instances[owner], name)(**own)))
            except Exception as error:  # noqa: BLE001 - a tool's failure is its result, which the model reads
                return ToolResult(f"{ERROR_PREFIX}{error}", type(error).__name__)


@cache
def descriptions(backend: str) -> Mapping[str, Function]:
    """A backend's functions by name. Only these can be called."""
    path = PACKAGE_DATA / "multi_turn_func_doc" / MULTI_TURN_FUNC_DOC_FILE_MAPPING[backend]
    return {function["name"]: function for function in read_entries(path)}


def owner_of(name: str, setup: Setup) -> str | None:
    return next((backend for backend in reversed(setup.classes) if name in descriptions(backend)), None)


@cache
def parameters_of(backend: str, name: str) -> Mapping[str, inspect.Parameter]:
    parameters = inspect.signature(getattr(_class(backend), name)).parameters
    return {key: parameter for key, parameter in parameters.items() if key != "self"}


class _ReleaseDay(datetime):
    @classmethod
    def today(cls) -> Self:
        return cls(2026, 3, 23)


@cache
def _class(backend: str) -> Any:
    module = private_module(CLASS_FILE_PATH_MAPPING[backend])
    if backend == "TravelAPI":  # It reckons travellers' ages, and a score must not depend on the day.
        vars(module)["datetime"] = _ReleaseDay
    return getattr(module, backend)


def _loaded(backend: str, setup: Setup) -> Any:
    instance = _class(backend)()
    if backend not in STATELESS_CLASSES:
        instance._load_scenario(deepcopy(setup.initial_config.get(backend, {})), long_context=setup.long_context)
    # Its padding cards and bookings are module-level dictionaries, which a booking would change for everyone.
    return deepcopy(instance) if backend == "TravelAPI" and setup.long_context else instance


def _list_defaults(backend: str, name: str) -> dict[str, Any]:
    parameters = parameters_of(backend, name).values()
    return {parameter.name: parameter.default for parameter in parameters if isinstance(parameter.default, list)}


def _as_text(result: Any) -> str:
    if type(result) is dict:
        try:
            return json.dumps(result)
        except (TypeError, ValueError):
            pass
    return str(result)
