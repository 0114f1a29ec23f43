"""Verdicts from BFCL's official AST checker, run as it is."""

import builtins
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from bfcl_eval.constants.enums import Language

from protocol.bfcl.task import Call, Cause
from protocol.bfcl.tools import Function

_CHECKER_MODULE = "bfcl_eval.eval_checker.ast_eval.ast_checker"
_REGISTRY_MODULE = "bfcl_eval.constants.model_config"
_MODEL_NAME = "teamtune"


@dataclass(frozen=True)
class Verdict:
    """Right if there is no cause. The diagnosis can quote the gold answer."""

    cause: str | None = None
    diagnosis: str = ""

    @property
    def score(self) -> int:
        return int(self.cause is None)


def check_calls(
    functions: Sequence[Function],
    calls: Sequence[Call],
    gold: Sequence[Any],
    category: str,
    language: Language = Language.PYTHON,
) -> Verdict:
    for call in calls:
        if not (isinstance(call, dict) and len(call) == 1 and isinstance(next(iter(call.values())), dict)):
            return Verdict(Cause.UNPARSABLE, "A call must map one function name to an object of arguments.")
    checker = _official_checker()
    try:
        result = checker(list(functions), list(calls), list(gold), language, category, _MODEL_NAME)
    except Exception as error:  # noqa: BLE001 - odd values make it raise anything; the cause stays visible
        return checker_crash(error)
    if result["valid"]:
        return Verdict()
    return Verdict(result["error_type"], " ".join(_sentences(result["error"])))


def checker_crash(error: Exception) -> Verdict:
    return Verdict(Cause.CHECKER_ERROR, f"The checker raised {type(error).__name__}: {error}")


def private_module(name: str, **names: Any) -> ModuleType:
    """A copy of a module that nobody else in the process sees, run with these global names."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module).update(names)
    spec.loader.exec_module(module)
    return module


def _sentences(errors: Sequence[Any]) -> list[str]:
    """The checker's messages. For parallel calls it nests one report per pairing that it tried."""
    sentences = []
    for error in errors:
        if isinstance(error, dict):
            for label, report in error.items():
                sentences.append(f"{label} ({report['sub_error_type']}): {' '.join(report['sub_error'])}")
        else:
            sentences.append(str(error))
    return sentences


@cache
def _official_checker() -> Callable[..., dict[str, Any]]:
    """Loads a private copy of the official module, whose source is untouched.

    Its model registry would import every vendor's SDK for the sake of one flag, so the copy is handed a
    registry of one model that keeps the dots in function names.
    """
    keeps_dots = SimpleNamespace(underscore_to_dot=False)
    stand_ins = {_REGISTRY_MODULE: SimpleNamespace(MODEL_CONFIG_MAPPING={_MODEL_NAME: keeps_dots})}

    def import_module(name: str, *args: Any) -> Any:
        return stand_ins.get(name) or __import__(name, *args)

    module = private_module(_CHECKER_MODULE, __builtins__=vars(builtins) | {"__import__": import_module})
    checker: Callable[..., dict[str, Any]] = module.ast_checker
    return checker
