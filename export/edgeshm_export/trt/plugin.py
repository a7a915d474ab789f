"""The ProbSparse kernel as a TensorRT plugin. Inputs are the packed projections and the sampled keys' positions."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import tensorrt as trt

from edgeshm_export.record import EngineError
from edgeshm_export.trt import OPERATOR, KernelPlan, kernel

log = logging.getLogger(__name__)

# One number each: under numpy 2, TensorRT 10.3 and 10.13 read a longer field as its first element repeated.
FIELDS = ("heads", "selected", "masked")

# TensorRT 10.3 corrupts the heap when Python frees a plugin, so none is ever freed.
_plugins: list["ProbSparsePlugin"] = []


class ProbSparsePlugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):  # type: ignore[misc]
    def __init__(self, *, heads: int, selected: int, masked: int) -> None:
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        trt.IPluginV3OneBuild.__init__(self)
        trt.IPluginV3OneRuntime.__init__(self)
        self.plugin_name, self.plugin_version, self.plugin_namespace = OPERATOR, "1", ""
        self.num_outputs = 1
        self.heads, self.selected, self.masked = heads, selected, masked
        # A field does not keep its array alive, nor a collection its fields.
        self._arrays = {name: np.array([getattr(self, name)], np.int32) for name in FIELDS}
        self._fields = [trt.PluginField(name, self._arrays[name], trt.PluginFieldType.INT32) for name in FIELDS]
        self._field_list = trt.PluginFieldCollection(self._fields)
        self._collection = trt.PluginFieldCollection_(self._field_list)
        _plugins.append(self)

    def get_capability_interface(self, capability: Any) -> "ProbSparsePlugin":
        return self

    def clone(self) -> "ProbSparsePlugin":
        return ProbSparsePlugin(heads=self.heads, selected=self.selected, masked=self.masked)

    def attach_to_context(self, context: Any) -> "ProbSparsePlugin":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._collection

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [input_types[0]]

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], expressions: Any) -> list[Any]:
        shape = trt.DimsExprs(inputs[0])
        shape[2] = expressions.operation(trt.DimensionOperation.FLOOR_DIV, inputs[0][2], expressions.constant(3))
        return [shape]

    def supports_format_combination(self, position: int, tensors: Sequence[Any], num_inputs: int) -> bool:
        # Only the tensors up to `position` are valid.
        tensor = tensors[position].desc
        types = ((trt.DataType.FLOAT, trt.DataType.HALF), (trt.DataType.INT32,), (tensors[0].desc.type,))[position]
        return tensor.format == trt.TensorFormat.LINEAR and tensor.type in types

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Refuses sizes past the kernel's limits while the engine is being built."""
        self._plan([given.desc for given in inputs])

    def set_tactic(self, tactic: int) -> None:
        """There is one tactic."""

    def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        # Compiled here, because `enqueue` may be captured in a CUDA graph, where no module can be loaded.
        kernel.load_kernel(self._plan(inputs))

    def enqueue(
        self,
        input_descriptions: Sequence[Any],
        output_descriptions: Sequence[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        plan, batch = self._plan(input_descriptions), input_descriptions[0].dims[0]
        kernel.launch(plan, batch=batch, packed=inputs[0], sample=inputs[1], context=outputs[0], stream=stream)

    def _plan(self, inputs: Sequence[Any]) -> KernelPlan:
        packed, sample = inputs
        return KernelPlan(
            length=packed.dims[1],
            heads=self.heads,
            head_width=packed.dims[2] // (3 * self.heads),
            samples=sample.dims[0],
            selected=self.selected,
            masked=bool(self.masked),
            half=packed.type == trt.DataType.HALF,
        )


class ProbSparseCreator(trt.IPluginCreatorV3One):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = OPERATOR, "1", ""
        self._empty = np.array([], np.int32)
        self._fields = [trt.PluginField(name, self._empty, trt.PluginFieldType.INT32) for name in FIELDS]
        self._field_list = trt.PluginFieldCollection(self._fields)
        self.field_names = self._field_list

    def create_plugin(self, name: str, fields: Any, phase: Any) -> ProbSparsePlugin:
        """From an ONNX node's attributes, or from the fields stored in an engine."""
        return ProbSparsePlugin(**{field.name: int(field.data[0]) for field in fields})


class _Logger(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.last_error = "no reason given"

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
            self.last_error = message
        log.log(logging.WARNING if int(severity) <= int(trt.ILogger.Severity.WARNING) else logging.DEBUG, message)


# TensorRT keeps the first logger and the creator for the life of the process, without owning them.
LOGGER = _Logger()
_CREATOR = ProbSparseCreator()


@cache
def register() -> None:
    """An engine does not hold a Python plugin, so this comes before both parsing and loading."""
    if not trt.get_plugin_registry().register_creator(_CREATOR, ""):
        raise EngineError(f"TensorRT refused the plugin: {LOGGER.last_error}")
