"""Stand-ins for the parts of TensorRT that live in its core library. All else is NVIDIA's real bindings.

Each class takes the place of the real class of its name, and may have only members that the real one has. An engine
is its ONNX graph with the plugins' serialised fields. It runs in ONNX's reference evaluator, which drives the plugin.
"""

import ctypes
import json
from types import SimpleNamespace

import numpy as np
import onnx
import tensorrt_bindings as trt

from accelerator import pycuda_stand_in as cuda
from accelerator.shim import evaluate

REAL = dict(vars(trt))
TYPES = {"float32": trt.DataType.FLOAT, "float16": trt.DataType.HALF, "int32": trt.DataType.INT32}
LAYERS = {"MatMul": "MATRIX_MULTIPLY", "ReduceMax": "REDUCE", "ReduceSum": "REDUCE", "Sub": "ELEMENTWISE"}
LAYERS |= {"Div": "ELEMENTWISE", "TopK": "TOPK", "LayerNormalization": "NORMALIZATION"}

creators = {}
builds = []


class StandIn:
    def __init_subclass__(cls):
        missing = {name for name in vars(cls) if name[0] != "_" and not hasattr(REAL[cls.__name__], name)}
        assert not missing, f"TensorRT {trt.__version__} has no {cls.__name__}.{missing}"
        setattr(trt, cls.__name__, cls)

    def __setattr__(self, name, value):
        assert name[0] == "_" or hasattr(REAL[type(self).__name__], name), name
        super().__setattr__(name, value)


def create_plugin(operator, values, phase):
    creator = creators[operator]
    arrays = {field.name: np.array([values[field.name]], np.int32) for field in creator.field_names}
    fields = [trt.PluginField(name, array, trt.PluginFieldType.INT32) for name, array in arrays.items()]
    collection = trt.PluginFieldCollection(fields)
    return creator.create_plugin(operator, trt.PluginFieldCollection_(collection), phase)


def describe(shape, dtype):
    description = trt.PluginTensorDesc()
    description.dims, description.type, description.format = trt.Dims(shape), TYPES[dtype], trt.TensorFormat.LINEAR
    return description


def dynamic(description):
    wrapped = trt.DynamicPluginTensorDesc()
    wrapped.desc = description
    return wrapped


def sizes(value):
    return [size.dim_value for size in value.type.tensor_type.shape.dim]


class IPluginRegistry(StandIn):
    def register_creator(self, creator, plugin_namespace):
        return creators.setdefault(creator.name, creator) is creator


trt.get_plugin_registry = IPluginRegistry


class ILayer(StandIn):
    def __init__(self, node):
        self.name, self.type = node.name, getattr(trt.LayerType, LAYERS.get(node.op_type, "SHUFFLE"))

    if hasattr(REAL["ILayer"], "set_output_type"):

        def set_output_type(self, index, dtype):
            assert self.precision == dtype


class INetworkDefinition(StandIn):
    def get_layer(self, index):
        return self._layers[index]


class OnnxParser(StandIn):
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        graph = self._network._graph = onnx.load_from_string(model)
        self._network._layers = [ILayer(node) for node in graph.graph.node]
        self._network.num_layers = len(graph.graph.node)
        self._unknown = [node.op_type for node in graph.graph.node if node.domain and node.op_type not in creators]
        self.num_errors = len(self._unknown)
        return not self._unknown

    def get_error(self, index):
        return f"no plugin for {self._unknown[index]}"


class ITimingCache(StandIn):
    def serialize(self):
        return memoryview(self._content)


class IBuilderConfig(StandIn):
    def __init__(self):
        self._flags = {trt.BuilderFlag.TF32}

    def set_memory_pool_limit(self, pool, pool_size):
        assert pool == trt.MemoryPoolType.WORKSPACE

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.remove(flag)

    def create_timing_cache(self, serialized_timing_cache):
        cache = ITimingCache()
        cache._content = serialized_timing_cache or f"{cuda.board.processors}:".encode()
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache
        return ignore_mismatch or cache._content.startswith(f"{cuda.board.processors}:".encode())


class Builder(StandIn):
    def __init__(self, logger):
        cuda.require_context()

    def create_network(self, flags):
        network = INetworkDefinition()
        network._strongly_typed = flags == 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return network

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        builds.append(SimpleNamespace(network=network, flags={flag.name for flag in config._flags}))
        config._cache._content += b"+"
        graph = network._graph
        values = {value.name: value for value in graph.graph.value_info}
        for node in graph.graph.node:
            if node.domain:
                attributes = {attribute.name: attribute.i for attribute in node.attribute}
                plugin = create_plugin(node.op_type, attributes, trt.TensorRTPhase.BUILD).clone()
                batch, length, features = sizes(values[node.output[0]])
                packed, sample = describe([batch, length, 3 * features], "float32"), describe([1], "int32")
                plugin.configure_plugin([dynamic(packed), dynamic(sample)], [])
                stored = {field.name: int(field.data[0]) for field in plugin.get_fields_to_serialize()}
                del node.attribute[:]
                node.attribute.append(onnx.helper.make_attribute("stored", json.dumps([node.op_type, stored])))
        return memoryview(graph.SerializeToString())


class Runtime(StandIn):
    def __init__(self, logger):
        cuda.require_context()

    def deserialize_cuda_engine(self, serialized_engine):
        engine = ICudaEngine()
        engine._graph = onnx.load_from_string(serialized_engine)
        engine._shapes = {
            value.name: sizes(value) for value in (*engine._graph.graph.input, *engine._graph.graph.output)
        }
        engine.num_io_tensors = len(engine._shapes)
        return engine


class ICudaEngine(StandIn):
    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_shape(self, name):
        return trt.Dims(self._shapes[name])

    def create_execution_context(self):
        context = IExecutionContext()
        context._engine, context._tensors = self, {}
        return context


class IExecutionContext(StandIn):
    def set_tensor_address(self, name, memory):
        pointer = ctypes.cast(memory, ctypes.POINTER(ctypes.c_float))
        self._tensors[name] = np.ctypeslib.as_array(pointer, self._engine._shapes[name])

    def execute_async_v3(self, stream_handle):
        def run_plugin(packed, sample, stored):
            plugin = create_plugin(*json.loads(stored), trt.TensorRTPhase.RUNTIME).attach_to_context(None)
            arrays = np.ascontiguousarray(packed), np.array(sample), np.full_like(packed[..., ::3], np.nan)
            descriptions = [describe(array.shape, array.dtype.name) for array in arrays]
            addresses = [array.ctypes.data for array in arrays]
            plugin.set_tactic(0)
            plugin.on_shape_change(descriptions[:2], descriptions[2:])
            plugin.enqueue(descriptions[:2], descriptions[2:], addresses[:2], addresses[2:], 0, stream_handle)
            return arrays[2]

        def run():
            feeds = {name: self._tensors[name] for name in ("past", "future")}
            self._tensors["forecast"][...] = evaluate(self._engine._graph, feeds, run_plugin)

        cuda.streams[stream_handle].submit(run)
        return True
