"""A second device, `gpu`, that torch reports as its accelerator. Importing this module installs it, for good.

Its tensors hold real numbers, so results can be compared with the CPU's. As CUDA does, it refuses to mix its
tensors with the CPU's, and has no deterministic gradient of adaptive pooling. It notes each moment at which the host
would have to wait for it. It has no streams or pinned memory.
With STAND_IN_FOR=mps it also refuses what MPS refuses: float64, and uneven adaptive pooling.
"""

import os
import traceback
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
IS_MPS = os.environ.get("STAND_IN_FOR") == "mps"

waits = Counter()
"""By the line of trainkit that waited."""

_COPIES = (aten.copy_, aten._to_copy, aten._foreach_copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_)
_READS = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.bincount, aten._unique2)


class Backend(_DummyBackendModule):
    def set_device(self, device):
        assert device == DEVICE

    def manual_seed(self, seed):
        """Its random numbers come from the CPU's generator."""

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend("gpu", Backend())
DEVICE = torch.device("gpu", 0)


def caller():
    frames = [frame for frame in traceback.extract_stack() if "/trainkit/" in frame.filename]
    return f"{frames[-1].filename.rpartition('/trainkit/')[2]}:{frames[-1].lineno}" if frames else "outside trainkit"


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_mps = IS_MPS

    @staticmethod
    def __new__(cls, values):
        if IS_MPS and values.dtype == torch.float64:
            raise TypeError(f"MPS has no float64 ({caller()})")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        return dispatch(operator, arguments, keywords or {})

    def __repr__(self):
        return f"OnDevice({self.values_on_host})"

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = OnDevice(self.values_on_host.clone()).requires_grad_(self.requires_grad)
        copy._is_param = isinstance(self, torch.nn.Parameter)
        return copy

    def __reduce_ex__(self, protocol):
        raise RuntimeError(f"A device tensor was pickled, and would not load on another machine ({caller()})")

    def tolist(self):
        waits[caller()] += 1
        return self.values_on_host.tolist()

    def numpy(self, force=False):
        assert force, f"numpy() of a device tensor ({caller()})"
        waits[caller()] += 1
        return self.values_on_host.numpy(force=True)

    def data_ptr(self):
        return self.values_on_host.data_ptr()


def dispatch(operator, arguments, keywords):
    packet = operator.overloadpacket
    tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    wanted = keywords.get("device")
    ends_on_device = reads_device if wanted is None else wanted.type == DEVICE.type
    if not reads_device and not ends_on_device:
        return operator(*arguments, **keywords)
    if reads_device:
        note_a_wait(packet, arguments, ends_on_device)
        refuse_what_a_gpu_would(operator, arguments, tensors)

    if wanted is not None:
        keywords = {**keywords, "device": torch.device("cpu")}
    result = run_on_host(operator, *tree_map(on_host, (arguments, keywords)))
    if operator._schema.is_mutable and isinstance(result, torch.Tensor):
        changed = keywords.get("out", arguments[0])
        if isinstance(changed, OnDevice) and (changed.shape, changed.stride()) != (result.shape, result.stride()):
            return return_and_correct_aliasing(operator, arguments, keywords, OnDevice(result))
        return changed
    return tree_map(on_device, result) if ends_on_device else result


def on_host(value):
    return value.values_on_host if isinstance(value, OnDevice) else value


def on_device(value):
    return OnDevice(value) if isinstance(value, torch.Tensor) else value


def run_on_host(operator, arguments, keywords):
    # Convolutions reach a backend outside torch under other names.
    if operator.overloadpacket is aten.convolution_overrideable:
        return aten.convolution(*arguments)
    if operator.overloadpacket is aten.convolution_backward_overrideable:
        gradient, images, weight, *options = arguments
        return aten.convolution_backward(gradient, images, weight, [len(weight)], *options)
    return operator(*arguments, **keywords)


def note_a_wait(packet, arguments, ends_on_device):
    copies_to_host = packet is aten.copy_ and not isinstance(arguments[0], OnDevice)
    indexes_by_mask = packet is aten.index and any(i is not None and i.dtype == torch.bool for i in arguments[1])
    if packet in _READS or copies_to_host or indexes_by_mask or not ends_on_device:
        waits[caller()] += 1


def refuse_what_a_gpu_would(operator, arguments, tensors):
    packet = operator.overloadpacket
    if packet in _COPIES:
        return
    must_be_there = [arguments[0], *arguments[2:3]] if packet in _INDEXING else tensors  # indices may be on the host
    for tensor in must_be_there:
        if not isinstance(tensor, torch.Tensor) or isinstance(tensor, OnDevice):
            continue
        is_target = tensor is arguments[0] and (operator._schema.is_mutable or packet is aten.index)
        if tensor.ndim or is_target or packet in (aten.stack, aten.cat):  # elsewhere a scalar is passed by value
            raise RuntimeError(f"Tensors on two devices in {operator} ({caller()})")
    # CUDA raises this in the backward pass, where an exception from this device would abort the process.
    if (
        packet is aten._adaptive_avg_pool2d
        and tensors[0].requires_grad
        and torch.are_deterministic_algorithms_enabled()
    ):
        raise RuntimeError("adaptive_avg_pool2d_backward_cuda does not have a deterministic implementation, but you")
    if IS_MPS and packet is aten._adaptive_avg_pool2d:
        sides = zip(arguments[0].shape[-2:], arguments[1], strict=True)
        if any(given % wanted and wanted % given for given, wanted in sides):
            raise RuntimeError(f"MPS pools only to sizes that divide the input's ({caller()})")


class Factories(TorchDispatchMode):
    """Operators such as `zeros` have no tensor argument whose class could take them."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        return dispatch(operator, arguments, keywords or {})


def tensor_from_values(values, device=None, make=torch.tensor, **options):
    """`torch.tensor` passes by the dispatcher."""
    return make(values, **options).to(device or torch.empty(0).device)  # which follows `with torch.device`


def in_autocast_type(operator, to_type):
    def cast_and_run(*arguments):
        def cast(value):
            is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
            return value.to(to_type()) if is_float else value

        with torch.autocast("gpu", enabled=False):
            return operator(*map(cast, arguments))

    return cast_and_run


_fallback = torch.library.Library("_", "IMPL", "AutocastPrivateUse1")
_fallback.fallback(torch.library.fallthrough_kernel)
_casts = torch.library.Library("aten", "IMPL", "AutocastPrivateUse1")
_CAST = {
    "linear": aten.linear.default,
    "conv2d": aten.conv2d.default,
    "conv_transpose2d.input": aten.conv_transpose2d.input,
}
for _name, _operator in _CAST.items():
    _casts.impl(_name, in_autocast_type(_operator, lambda: torch.get_autocast_dtype("gpu")))
_casts.impl("cross_entropy_loss", in_autocast_type(aten.cross_entropy_loss.default, lambda: torch.float32))

torch.tensor = tensor_from_values
Factories().__enter__()
