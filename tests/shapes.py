"""A pytest plugin that checks the jaxtyping annotations of fdjax's functions and methods at every call.

It checks shapes and element types. Any library's array will do, and integers for floats.
jaxtyping's own import hook cannot: the runtime names its array types only under TYPE_CHECKING.
"""

import inspect
import sys
import types
import typing
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial, wraps
from importlib.machinery import PathFinder

import jaxtyping
import pytest
from jaxtyping import AbstractArray, AnnotationError, jaxtyped


class ShapeError(pytest.fail.Exception):
    """No `Exception`, so that no handler in the code under test takes it for a fault of the input."""


def pytest_load_initial_conftests():
    """Before any module of fdjax is imported."""
    assert "fdjax" not in sys.modules
    sys.meta_path.insert(0, _Finder)


@pytest.fixture(autouse=True)
def _wrong_on_purpose(request, monkeypatch):
    if request.node.get_closest_marker("wrong_shapes"):
        monkeypatch.setitem(globals(), "_fail", lambda *_: None)


def checked(function):
    hints = {name: hint for name, hint in _hints(function).items() if _has_arrays(hint)}
    if not hints:
        return function
    signature, passed = inspect.signature(function), set()

    @wraps(function)
    def wrapper(*arguments, **keywords):
        before = _outline((arguments, keywords))
        result = function(*arguments, **keywords)
        if (outline := (before, _outline(result))) not in passed:
            values = signature.bind(*arguments, **keywords).arguments | {"return": result}
            with jaxtyped("context"):
                _check_all(function, {name: (values[name], hints[name]) for name in hints if name in values})
            passed.add(outline)
        return result

    return wrapper


def _outline(value):
    """All that a check depends on. Most calls repeat an earlier one's, and need none."""
    if isinstance(value, tuple | list | dict):
        return tuple(map(_outline, value.values() if isinstance(value, dict) else value))
    return (
        (value.shape, getattr(value, "dtype", None))
        if isinstance(getattr(value, "shape", None), tuple)
        else type(value)
    )


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if not name.startswith("fdjax.") or (spec := super().find_spec(name, path, target)) is None:
            return None
        if spec.loader is not None:
            spec.loader.exec_module = partial(_load, spec.loader.exec_module)
        return spec


def _load(execute, module):
    execute(module)
    for name, kind in inspect.get_annotations(module).items():
        if kind == "TypeAlias" and isinstance(alias := getattr(module, name), str):
            setattr(module, name, eval(alias, vars(jaxtyping) | vars(module)))
    _wrap(module, module.__name__)


def _wrap(owner, module):
    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and member.__module__ == module and name != "__new__":
            setattr(owner, name, checked(member))
        elif isinstance(member, classmethod | staticmethod) and member.__func__.__module__ == module:
            setattr(owner, name, type(member)(checked(member.__func__)))
        elif isinstance(member, property):
            setattr(owner, name, member.getter(checked(member.fget)))
        elif isinstance(member, cached_property):
            member.func = checked(member.func)
        elif inspect.isclass(member) and inspect.ismodule(owner) and member.__module__ == module:
            _wrap(member, module)


@cache
def _hints(owner):
    """Without those that name something imported only for mypy, other than jaxtyping's types."""
    names, hints = vars(jaxtyping) | vars(sys.modules[owner.__module__]), {}
    for name, hint in inspect.get_annotations(owner).items():
        try:
            hints |= typing.get_type_hints(types.SimpleNamespace(__annotations__={name: hint}), names)
        except NameError:
            continue
    return hints


def _is_array(hint):
    return inspect.isclass(hint) and issubclass(hint, AbstractArray)


def _is_record(hint):
    return hasattr(hint, "_fields") and hint.__module__.startswith("fdjax.")


def _has_arrays(hint):
    inner = _hints(hint).values() if _is_record(hint) else typing.get_args(hint)
    return _is_array(hint) or any(map(_has_arrays, inner))


@cache
def _of_any_library(hint):
    return (jaxtyping.Real if hint.dtype is jaxtyping.Float else hint.dtype)[typing.Any, hint.dim_str]


def _check_all(owner, values):
    """An axis such as `tick-1` is checked last, once another array has said what `tick` is."""
    for _ in range(2):
        unbound = {}
        for name, (value, hint) in values.items():
            try:
                if not _fits(value, hint):
                    _fail(owner, name, value, hint)
            except AnnotationError:
                unbound[name] = value, hint
        values = unbound


def _fail(owner, name, value, hint):
    found = f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
    raise ShapeError(f"In {owner.__module__}.{owner.__qualname__}, {name} is {found}, which is no {hint}.")


def _fits(value, hint):
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if _is_array(hint):
        return isinstance(value, _of_any_library(hint))
    if _is_record(hint) and isinstance(value, hint):
        with jaxtyped("context"):
            _check_all(hint, {name: (getattr(value, name), field) for name, field in _hints(hint).items()})
    elif origin in (typing.Union, types.UnionType):
        arrays = list(filter(_is_array, parts))
        return any(_fits(value, part) for part in (arrays if arrays and hasattr(value, "shape") else parts))
    elif origin is tuple and parts[-1] is not ... and isinstance(value, tuple):
        return len(value) == len(parts) and all(map(_fits, value, parts))
    elif origin in (tuple, list, Sequence) and isinstance(value, tuple | list):
        return all(_fits(item, parts[0]) for item in value)
    elif origin in (dict, Mapping) and isinstance(value, dict):
        return all(_fits(item, parts[1]) for item in value.values())
    return True
