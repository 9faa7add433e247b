"""What gpushim sees of the `torch` package, on top of the real allocator."""

import ctypes
import sys
import types
from ctypes import c_void_p

from bindings import (
    Tensor,
    free_capsule,
    new_capsule,
    settings,
    torch,
)


class Storage(Tensor):
    _cdata = property(id)

    def nbytes(self):
        return self.size


def hide(base):
    """PyTorch holds a view's base where the collector does not look."""
    hidden = (ctypes.py_object * 1)()
    ctypes.cast(hidden, ctypes.POINTER(c_void_p))[0] = id(base)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(base))
    return hidden


users = {}


class View:
    is_leaf = True

    def __init__(self, storage, base=None):
        self.storage, self.hidden = storage, hide(base)
        users[storage._cdata] = users.get(storage._cdata, 1) + 1

    def __del__(self):
        users[self.storage._cdata] -= 1

    @property
    def _base(self):
        return self.hidden[0]

    def untyped_storage(self):
        return self.storage

    def get_device(self):
        return 0


def counted(size, mark=3):
    """Like PyTorch's, it is freed when its last reference goes, and not by a finaliser before."""
    storage = Storage(size, mark)
    storage.block = new_capsule(storage.address, None, free_capsule)
    return View(storage)


def import_torch():
    """As much of the package as gpushim calls."""
    for name in "torch", "torch._C", "torch.cuda", "torch.cuda.memory", "torch.nn":
        sys.modules[name] = types.SimpleNamespace(
            __version__="2.11.0",
            Tensor=View,
            Parameter=View,
            is_initialized=lambda: True,
            empty_cache=torch.allocator_empty,
            _storage_Use_Count=users.get,
            _snapshot=lambda: {"allocator_settings": {"PYTORCH_ALLOC_CONF": settings().decode()}},
            _cuda_emptyCache=torch.allocator_empty,
            _accelerator_setAllocatorSettings=lambda text: torch.allocator_set(text.encode()),
        )
