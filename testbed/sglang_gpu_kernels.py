"""A stand-in for SGLang's prebuilt CUDA kernels, with the few that a dense model does not compile at its start.

Any other kernel fails when it is called.
"""

import importlib.abc
import importlib.machinery
import sys
import types

import torch
import triton

# This method drops Inductor's mark on a tuned config that a compile worker returns, so the kernel is tuned again.
# Later releases of torch get round that with their static launcher.
del triton.Config.__setstate__


def rmsnorm(x, weight, eps=1e-6):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def fused_add_rmsnorm(x, residual, weight, eps=1e-6):
    x.copy_(rmsnorm(residual.add_(x), weight, eps))


def weak_ref_tensor(tensor):
    """This one keeps the memory too, which only makes the CUDA graphs larger."""
    return tensor.detach()


def is_arch_support_pdl():
    return torch.cuda.get_device_capability() >= (9, 0)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"the stand-in has no kernel {name}")

    return globals().get(name, missing)


class Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        """SGLang has its own stand-in for `scalar_type`."""
        is_ours = name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type"
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: types.ModuleType):
        module.__getattr__ = __getattr__


__path__: list[str] = []
sys.meta_path.append(Submodules())
