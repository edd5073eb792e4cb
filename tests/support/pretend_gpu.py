"""Two GPUs for a machine that has none, so that device code runs in CI.

Every tensor really lies on the CPU. A ledger says which storages count as a GPU's, and each call
to torch is held to CUDA's rules by it. Kernels, streams and the backward pass are not imitated.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
import torch._dynamo  # it must meet the real torch.cuda when it is imported
from torch.overrides import TorchFunctionMode

from evo.backends import devices

COUNT = 2
_DRAWING = ("rand", "dropout", "normal", "uniform", "bernoulli", "multinomial")
_ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__"}
_ledger = weakref.WeakKeyDictionary()


def gpu_of(tensor):
    """Its GPU's number, or None for the CPU."""
    with torch._C.DisableTorchFunction():
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        return _ledger.get(tensor.untyped_storage()) if is_plain else None


def _tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    inner = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, dict | list | tuple)
    return [tensor for one in inner for tensor in _tensors(one)] if is_nested else []


def _entered(value, gpu):
    if gpu is not None:
        for tensor in _tensors(value):
            _ledger[tensor.untyped_storage()] = gpu
    return value


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        made.is_of_a_gpu = torch.device(device).type == "cuda"
        return made

    def __init__(self, device="cpu"):
        pass


class _Autocast(torch.autocast):
    def __init__(self, device_type, *args, **options):
        super().__init__("cpu", *args, **options)


class PretendGpu(TorchFunctionMode):
    """Within `with PretendGpu():`, in that thread, torch and evoladder find two GPUs."""

    def __init__(self, name="Pretend GPU"):
        super().__init__()
        self.name = name
        self.used = set()
        """The GPUs that have computed something."""
        self._current = 0
        self._random_states = [torch.Generator().get_state() for _ in range(COUNT)]

    def __enter__(self):
        self._patches = stack = ExitStack()
        saving = (0, self._location_of, self._restored)
        stack.enter_context(mock.patch.multiple(torch.cuda, **self._cuda_functions()))
        for owner, name, stand_in in (
            (torch, "Generator", _Generator),
            (torch, "autocast", _Autocast),
            (torch.accelerator, "current_accelerator", lambda check_available=False: None),
            (torch.export, "export", self._tracing(torch.export.export)),
            (torch.export, "load", self._tracing(torch.export.load)),
            (torch.export, "save", self._tracing(torch.export.save)),
            (torch.onnx, "export", self._tracing(torch.onnx.export)),
            (torch.serialization, "_package_registry", [saving, *_REAL_LOCATIONS]),
            (devices, "visible_gpus", lambda: [str(number) for number in range(COUNT)]),
        ):
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._patches.close()

    @contextmanager
    def unplugged(self):
        self.__exit__(None, None, None)
        try:
            yield
        finally:
            self.__enter__()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function.__self__.__name__, args[0], function(*args))
        if name in ("to", "cpu", "cuda", "type_as", "type_as.default"):
            return self._transfer(name, *args, **kwargs)
        if name == "_assert_tensor_metadata.default":
            return self._assert_device(args[0], kwargs.get("device"))
        given = _tensors([args, kwargs])
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = self._number(kwargs["device"]), "cpu"
        else:
            gpu = self._shared_gpu(name, args, given)
        generator = kwargs.get("generator")
        if generator and getattr(generator, "is_of_a_gpu", False) != (gpu is not None):
            raise RuntimeError(f"{name} was given a generator of another device")
        if gpu is None:
            return args[0].clone() if name == "pin_memory" else function(*args, **kwargs)
        if name in ("numpy", "__array__", "pin_memory") and not kwargs.get("force"):
            raise TypeError(f"{name} takes a tensor on the CPU, not on cuda:{gpu}")
        if name == "numpy":
            return function(args[0].clone(), force=True)
        if name.startswith("_fused_"):
            _refuse_other_strides(args)
        self.used.add(gpu)
        is_drawn = not generator and any(word in name for word in _DRAWING)
        with self._drawing_on(gpu) if is_drawn else nullcontext():
            return _entered(function(*args, **kwargs), gpu)

    def _shared_gpu(self, name, args, given):
        if name in _ACROSS_DEVICES:
            return gpu_of(args[0])
        if name in ("__getitem__", "__setitem__") and gpu_of(args[0]) is not None:
            given = _tensors([args[0], args[2:]])  # its indices may come from the CPU
        places = {gpu_of(t) for t in given if t.dim() or gpu_of(t) is not None}
        if len(places) > 1:
            raise RuntimeError(f"{name} was given tensors on several devices: {places}")
        return next(iter(places), None)

    def _attribute(self, name, tensor, value):
        if (gpu := gpu_of(tensor)) is None:
            return value
        if name == "device":
            return torch.device("cuda", gpu)
        return name == "is_cuda" if name in ("is_cuda", "is_cpu") else _entered(value, gpu)

    def _transfer(self, name, tensor, *args, **kwargs):
        source = target = gpu_of(tensor)
        if args and isinstance(args[0], torch.Tensor):
            target, args = gpu_of(args[0]), (args[0].dtype, *args[1:])
        else:
            device = kwargs.pop("device", None)
            if args and not isinstance(args[0], torch.dtype):
                device, *args = args
            if device is not None or name != "to":
                target = self._number(name if device is None else device)
        result = tensor.to("cpu", *args, **kwargs)
        return _entered(result if source == target else result.clone(), target)

    def _assert_device(self, tensor, device):
        if device is not None and self._number(device) != gpu_of(tensor):
            raise RuntimeError(f"the program was traced for the device {device}")

    def _number(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return None
        return self._current if device.index is None else range(COUNT)[device.index]

    @contextmanager
    def _drawing_on(self, gpu):
        with torch.random.fork_rng([]):
            torch.set_rng_state(self._random_states[gpu])
            yield
            self._random_states[gpu] = torch.get_rng_state()

    def _cuda_functions(self):
        def set_rng_state(state, device="cuda"):
            self._random_states[self._number(device)] = state.clone()

        def set_device(device):
            self._current = self._number(device)

        return {
            "is_available": lambda: True,
            "device_count": lambda: COUNT,
            "current_device": lambda: self._current,
            "set_device": set_device,
            "get_device_name": lambda device=None: self.name,
            "mem_get_info": lambda device=None: (2**33, 2**33),
            "is_bf16_supported": lambda including_emulation=True: True,
            "synchronize": lambda device=None: None,
            "get_rng_state": lambda device="cuda": self._random_states[self._number(device)],
            "set_rng_state": set_rng_state,
        }

    def _tracing(self, real):
        """torch's tracers bring tensors of their own, which the ledger cannot follow."""

        def call(subject, *args, **kwargs):
            held = subject.state_dict() if isinstance(subject, torch.nn.Module) else None
            if any(gpu_of(tensor) is not None for tensor in _tensors([held, args])):
                raise RuntimeError("a program that is traced on a GPU runs on that GPU alone")
            with self.unplugged():
                return real(subject, *args, **kwargs)

        return call

    @staticmethod
    def _location_of(storage):
        return f"cuda:{_ledger[storage]}" if storage in _ledger else None

    def _restored(self, storage, location):
        if not location.startswith("cuda"):
            return None
        _ledger[storage] = self._number(location)
        return storage


_REAL_LOCATIONS = tuple(torch.serialization._package_registry)


def _refuse_other_strides(args):
    def order(tensor):
        return [
            stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
        ]

    parameters, *others = (arg for arg in args if isinstance(arg, list) and arg)
    for tensors in others:
        for parameter, tensor in zip(parameters, tensors, strict=True):
            if tensor.dim() and order(tensor) != order(parameter):
                raise RuntimeError("a fused step takes tensors with their parameter's strides")
