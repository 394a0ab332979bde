"""Saving and loading in safetensors. docs/models.md describes the format."""

import copy
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import Tensor
from ..extend import require
from .state import StateDict, assign, check_names, fitted

VERSIONS = ("1", "2")
VERSION_KEY = "autograd_mini.version"
STREAMS_KEY = "autograd_mini.streams"
INTEGERS_KEY = "autograd_mini.integers"

FilePath = str | os.PathLike[str]


class Stateful(Protocol):
    """A model, an optimiser, or anything else with their two methods."""

    def state_dict(self) -> Mapping[str, object]: ...
    def load_state_dict(self, state: Any, /) -> object: ...


Saved = TypeVar("Saved", bound=Stateful | dict[Any, Any])


def save(obj: Stateful | dict[Any, Any], path: FilePath) -> None:
    """Store a model, an optimiser, or a dict of them and of arrays and numbers.

    Whatever happens on the way, `path` holds either the previous file or the new one, whole.
    """
    values = StateDict()
    for prefix, part in _parts(obj):
        state = part.state_dict()
        values.streams |= {prefix + name: value for name, value in getattr(state, "streams", {}).items()}
        for name, value in state.items():
            if prefix + name in values or prefix + name == "__metadata__":
                raise ValueError(f"The name {prefix + name!r} is taken, so its value cannot be saved.")
            values[prefix + name] = value
    integers = {
        name: hex(n) for name, n in values.items() if isinstance(n, int) and not -(2**63) <= n < 2**64
    }
    arrays = {name: _array(name, value) for name, value in values.items() if name not in integers}
    metadata = {VERSION_KEY: "1", STREAMS_KEY: json.dumps(values.streams)}
    if integers:  # which is all that version 2 adds, so that other files stay readable by older releases
        metadata |= {VERSION_KEY: "2", INTEGERS_KEY: json.dumps(integers)}
    _replace(Path(path).resolve(), require("safetensors.numpy", "io").save(arrays, metadata))


def load(obj: Saved, path: FilePath) -> Saved:
    """Fill `obj`, which is built like what was saved, and return it. On any error, nothing changes.

    A dict may leave entries out, to take just the model from a checkpoint.
    """
    parts, saved = list(_parts(obj)), _read(path)
    before = [(part, part.state_dict(), dict(getattr(part, "__dict__", {}))) for _, part in parts]
    try:
        for prefix, part in parts:
            state = StateDict(_under(prefix, saved))
            state.streams = _under(prefix, saved.streams)
            try:
                part.load_state_dict(state)
            except ValueError as error:
                raise ValueError(
                    f"Cannot load {prefix[:-1] or type(obj).__name__} from {path}. {error}"
                ) from None
        for prefix, part in parts:
            if isinstance(part, _Entry) and part.was_overwritten(saved[prefix + part.name]):
                raise ValueError(
                    f"{prefix}{part.name} shares memory with another entry here, but their values in {path} differ."
                )
    except BaseException:
        for part, state, attributes in before:
            part.load_state_dict(state)
            getattr(part, "__dict__", {}).update(attributes)  # such as a note that it has just been loaded
        raise
    return obj


class _Entry:
    """A Tensor, an array or a number in a dict, as a thing with a state."""

    def __init__(self, holder: dict[Any, Any], key: object) -> None:
        self.holder, self.key, self.name, self.original = holder, key, str(key), holder[key]

    def state_dict(self) -> dict[str, Any]:
        value = self.original
        return {self.name: value.numpy() if isinstance(value, Tensor) else copy.copy(value)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_names([self.name] if self.name not in state else [], [])
        value, target = state[self.name], self.original
        if isinstance(target, Tensor) or (isinstance(target, np.ndarray) and target.flags.writeable):
            assign([(target, fitted(value, target, self.name))])
        elif isinstance(target, np.ndarray):
            self.holder[self.key] = fitted(value, target, self.name)
        elif isinstance(value, np.ndarray):  # for a number, whose placeholder 0 says nothing about its type
            self.holder[self.key] = fitted(value, np.zeros((), value.dtype), self.name).item()
        else:
            self.holder[self.key] = value

    def was_overwritten(self, saved: NDArray[Any]) -> bool:
        """Whether loading another entry, which shares this one's memory, has undone loading this one."""
        now = self.state_dict()[self.name]
        is_in_place = isinstance(now, np.ndarray) and self.holder[self.key] is self.original
        return is_in_place and not np.array_equal(now, fitted(saved, now, self.name), equal_nan=True)


def _parts(obj: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each thing with a state in `obj`, and what its names start with."""
    if hasattr(obj, "state_dict"):
        yield prefix, obj
    elif isinstance(obj, dict):
        for key, value in obj.items():
            if isinstance(value, Tensor | np.ndarray | np.number | np.bool_ | int | float):
                yield prefix, _Entry(obj, key)
            else:
                yield from _parts(value, f"{prefix}{key}.")
    else:
        raise TypeError(
            "Expected a model, an optimiser, or a dict of them and of arrays and numbers, "
            f"but {prefix[:-1] or 'the first argument'} is a {type(obj).__name__}."
        )


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def _array(name: str, value: ArrayLike | Tensor) -> NDArray[Any]:
    if not isinstance(value, Tensor) and np.asarray(value).dtype == object:
        raise TypeError(
            f"{name} holds Python objects, which cannot be saved exactly. Give it a numeric dtype."
        )
    return np.asarray(Tensor(value).numpy(), order="C")  # safetensors writes the memory, whatever the strides


def _replace(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot save to {path}, which is not a regular file.")
    temporary = path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on missing data
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def _read(path: FilePath) -> StateDict:
    safetensors = require("safetensors", "io")
    open(path, "rb").close()  # Python's errors name the path and the cause
    state = StateDict()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get(VERSION_KEY, "1")) not in VERSIONS:
                raise ValueError(
                    f"{path} has format version {version!r}, but this release reads {' and '.join(VERSIONS)}."
                )
            dtypes = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            raw = dict(safetensors.deserialize(Path(path).read_bytes())) if "BF16" in dtypes.values() else {}
            for name, dtype in dtypes.items():
                if dtype.startswith(("F8", "F4", "F6_")):
                    raise ValueError(f"{name} in {path} is {dtype}, which NumPy lacks. Save it as float32.")
                state[name] = _from_bfloat16(raw.pop(name)) if dtype == "BF16" else file.get_tensor(name)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, damaged or not a safetensors file ({error}).") from None
    try:
        streams, integers = (json.loads(metadata.get(key, "{}")) for key in (STREAMS_KEY, INTEGERS_KEY))
        state.streams = {**streams}
        state.update({name: int(digits, 16) for name, digits in {**integers}.items()})
    except (TypeError, ValueError) as error:
        raise ValueError(f"The metadata of {path} is damaged ({error}).") from None
    return state


def _from_bfloat16(raw: Mapping[str, Any]) -> NDArray[np.float32]:
    """NumPy has no bfloat16, but it is just the upper half of a float32."""
    bits = np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16
    return bits.view(np.float32).reshape(raw["shape"])
