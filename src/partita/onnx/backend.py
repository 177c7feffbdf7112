"""The standard `onnx.backend` interface. The module itself is a back end, as the tests expect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from partita.errors import ArgumentError, FormatError, UnsupportedError
from partita.frontends.onnx import source
from partita.frontends.onnx.schemas import NEWEST_OPSET
from partita.onnx.session import InferenceSession
from partita.runtime.options import Options


class PartitaRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._names = [value.name for value in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in order, a dict by name, or the one array that the model takes."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._names):
                raise ArgumentError(f"the model takes {self._names}, but got {len(values)} inputs")
            inputs = dict(zip(self._names, values, strict=False))
        return self._outputs(*self.session.run(None, inputs))


class PartitaBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper() in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            source(model).ahead_of_time()
        except (UnsupportedError, FormatError):
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PartitaRep:
        """`device` may also name one of Partita's back ends. Keywords that are not its options
        are for other back ends, as onnx's test runner passes its tolerances this way."""
        options = {name: value for name, value in kwargs.items() if name in Options.__match_args__}
        target = "cpu" if cls.supports_device(device) else device.lower()
        return PartitaRep(InferenceSession(model, **options, device=target))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"the node takes {names}, but got {len(inputs)} inputs")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", NEWEST_OPSET))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = PartitaBackend.is_compatible
prepare = PartitaBackend.prepare
run_model = run = PartitaBackend.run_model
run_node = PartitaBackend.run_node
supports_device = PartitaBackend.supports_device
