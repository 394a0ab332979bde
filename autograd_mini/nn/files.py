"""Saving and loading in safetensors. docs/models.md describes the format."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import Tensor
from ..extras import require
from .state import StateDict, assign, check_names, fitted

VERSION = "1"
VERSION_KEY = "autograd_mini.version"
STREAMS_KEY = "autograd_mini.streams"

FilePath = str | os.PathLike[str]


def save(obj: Any, path: FilePath) -> None:
    """Store a model, an optimiser, or a dict of them and of arrays and numbers.

    Whatever happens on the way, `path` holds either the previous file or the new one, whole.
    """
    arrays = StateDict()
    for prefix, part in _parts(obj):
        state = part.state_dict()
        arrays.streams |= {prefix + name: value for name, value in getattr(state, "streams", {}).items()}
        for name, value in state.items():
            if prefix + name in arrays or prefix + name == "__metadata__":
                raise ValueError(f"The name {prefix + name!r} is taken, so its value cannot be saved.")
            # safetensors writes an array's memory as it lies, whatever the strides.
            arrays[prefix + name] = np.asarray(Tensor(value).numpy(), order="C")
    metadata = {VERSION_KEY: VERSION, STREAMS_KEY: json.dumps(arrays.streams)}
    _replace(Path(path).resolve(), require("safetensors.numpy", "io").save(arrays, metadata))


def load(obj: Any, path: FilePath) -> Any:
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
    except BaseException:
        for part, state, attributes in before:
            part.load_state_dict(state)
            getattr(part, "__dict__", {}).update(attributes)  # such as a note that it has just been loaded
        raise
    return obj


class _Entry:
    """A Tensor, an array or a number in a dict, as a thing with a state."""

    def __init__(self, holder: Any, key: Any) -> None:
        self.holder, self.key, self.name, self.original = holder, key, str(key), holder[key]

    def state_dict(self) -> dict[str, Any]:
        return {self.name: self.original.numpy() if isinstance(self.original, Tensor) else self.original}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_names([self.name] if self.name not in state else [], [])
        value = state[self.name]
        if isinstance(self.original, Tensor):
            assign([(self.original, fitted(value, self.original, self.name))])
        elif value is self.original:
            self.holder[self.key] = value
        elif isinstance(self.original, np.ndarray):
            self.holder[self.key] = fitted(value, self.original, self.name)
        else:  # a number, whose placeholder 0 says nothing about its type
            self.holder[self.key] = fitted(value, np.zeros((), value.dtype), self.name).item()


def _parts(obj: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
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
            if (version := metadata.get(VERSION_KEY, VERSION)) != VERSION:
                raise ValueError(
                    f"{path} has format version {version!r}, but this release reads version {VERSION}."
                )
            for name in file.keys():  # noqa: SIM118
                dtype = file.get_slice(name).get_dtype()
                if dtype.startswith(("BF", "F8", "F4", "F6_")):
                    raise ValueError(f"{name} in {path} is {dtype}, which NumPy lacks. Save it as float32.")
                state[name] = file.get_tensor(name)
        state.streams = json.loads(metadata.get(STREAMS_KEY, "{}"))
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a safetensors file ({error}).") from None
    if not isinstance(state.streams, dict):
        raise ValueError(f"{path} is damaged: {STREAMS_KEY} is not a JSON object.")
    return state
