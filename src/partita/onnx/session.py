"""`InferenceSession`, as in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partita.errors import ArgumentError, DTypeError
from partita.frontends import onnx
from partita.frontends.onnx.document import Metadata, ValueType
from partita.frontends.onnx.elements import dtype_of, type_name
from partita.frontends.onnx.files import Readable
from partita.model import Model
from partita.onnx.options import (
    RunOptions,
    SessionOptions,
    get_available_providers,
    warn_of_other_providers,
)
from partita.runtime.options import Options


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A compiled ONNX model. Other keywords are those of `pt.compile`, whose result is `model`."""

    def __init__(
        self,
        path_or_bytes: Readable,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        inputs: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            kind = f"{type(sess_options).__module__}.{type(sess_options).__name__}"
            raise ArgumentError(f"sess_options must be a partita.onnx.SessionOptions, not {kind}")
        warn_of_other_providers(providers)
        self._options = sess_options or SessionOptions()
        settings = Options.of({"threads": self._options.intra_op_num_threads or None, **options})
        self._source = onnx.source(path_or_bytes, inputs, self._options.fixed_dims)
        self.model = Model(self._source, settings)
        self._input_names = list(self._source.inputs)
        self._positions = {name: n for n, (name, _) in enumerate(self._source.outputs)}
        self._is_bare = len(self._source.outputs) == 1

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them."""
        positions = self._positions_of(output_names) if output_names else None
        if (arrays := self._plain_arrays(input_feed)) is not None:
            results = self.model(*arrays)
        else:
            results = self.model(**self._converted(input_feed))
        results = [results] if self._is_bare else list(results)
        return results if positions is None else [results[n] for n in positions]

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise ArgumentError(f"output_names must be a list of names, such as [{names!r}]")
        try:
            return [self._positions[name] for name in names]
        except KeyError as missing:
            known = ", ".join(map(repr, self._positions))
            raise ArgumentError(f"there is no output {missing}; the outputs are {known}") from None

    def _plain_arrays(self, feed: Mapping[str, Any]) -> list[Any] | None:
        """The usual feed in order, which lets the model take its native shortcut."""
        if type(feed) is not dict or len(feed) != len(self._input_names):
            return None
        arrays = [feed.get(name) for name in self._input_names]
        for array in arrays:
            if type(array) is not np.ndarray:
                return None
        return arrays

    def _converted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(feed, Mapping) or not all(isinstance(name, str) for name in feed):
            raise ArgumentError(f"input_feed must map names to arrays, but got {feed!r:.60}")
        declared = {**self._source.inputs, **self._source.overridable}
        return {name: _as_declared(name, value, declared.get(name)) for name, value in feed.items()}

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._source.inputs.items())

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._source.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _described(self._source.overridable.items())

    def get_modelmeta(self) -> Metadata:
        return self._source.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: Sequence[Any] | None, provider_options: Any = None) -> None:
        warn_of_other_providers(providers)


def _as_declared(name: str, value: Any, declared: ValueType | None) -> Any:
    """Python's numbers and lists take the declared dtype, if that holds them."""
    if declared is None or declared.kind != "tensor":
        return value
    if not isinstance(value, list | tuple | int | float) or isinstance(value, np.generic):
        return value
    dtype = dtype_of(declared.element)
    try:
        array = np.array(value, dtype)
        if dtype.kind in "biu" and not np.array_equal(array, value):
            raise ValueError("some values would change")
    except (ValueError, TypeError, OverflowError) as error:
        raise DTypeError(f'input "{name}" cannot be made an array of {dtype}: {error}') from None
    return array


def _described(values: Iterable[tuple[str, ValueType]]) -> list[NodeArg]:
    return [NodeArg(name, type_name(type), list(type.shape or ())) for name, type in values]
