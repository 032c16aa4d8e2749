"""DLPack, on a stand-in for the driver. It has the host's memory for the GPU's, and runs no kernel."""

import os
import subprocess
import sys
from pathlib import Path

DRIVER = Path(__file__).resolve().parents[3] / "tests/support/driver/libcuda.c"

EXCHANGES = """
import ctypes, sys
import numpy as np, pytest, graphshot

api = ctypes.pythonapi
api.PyCapsule_GetName.restype, api.PyCapsule_GetPointer.restype = ctypes.c_char_p, ctypes.c_void_p

def fields(capsule, kind):
    name = api.PyCapsule_GetName(ctypes.py_object(capsule))
    return ctypes.cast(api.PyCapsule_GetPointer(ctypes.py_object(capsule), name), ctypes.POINTER(kind))

class Array:
    '''NumPy's, in a capsule that claims another kind of device.'''
    def __init__(self, kind, major=1):
        self.array, self.shape, self.kind, self.major = np.ones((2, 2), "f4"), (2, 2), kind, major
    def __dlpack_device__(self):
        return self.kind, 0
    def __dlpack__(self, *, stream, max_version):
        capsule = self.array.__dlpack__(max_version=max_version)
        words = fields(capsule, ctypes.c_int32)
        words[0], words[10] = self.major, self.kind
        return capsule

class Older(Array):
    def __dlpack__(self, *, stream):
        capsule = self.array.__dlpack__()
        fields(capsule, ctypes.c_int32)[2] = self.kind
        return capsule

session = graphshot.compile(sys.argv[1], dims={"N": 2}, device="cuda")
for x in (Array(2), Array(13), Older(2)):
    [y] = session.run(["y"], {"x": x})
    assert isinstance(y, graphshot.DeviceArray)
with pytest.raises(graphshot.BadInputError, match="DLPack 2"):
    session.run(None, {"x": Array(2, major=2)})

old, new, copy = y.__dlpack__(), y.__dlpack__(max_version=(1, 1)), y.__dlpack__(max_version=(1, 0), copy=True)
assert '"dltensor"' in repr(old) and '"dltensor_versioned"' in repr(new)
old_words, new_words, copy_words = (fields(x, ctypes.c_uint64) for x in (old, new, copy))
assert old_words[0] == new_words[4] != copy_words[4] and (new_words[3], copy_words[3]) == (0, 2)
ctypes.cast(old_words[0], ctypes.POINTER(ctypes.c_float))[3] = 7
assert np.from_dlpack(y, device="cpu").tolist() == [[0, 0], [0, 7]]
with pytest.raises(BufferError):
    np.from_dlpack(y, device="cpu", copy=False)
"""


def test_both_capsules_managed_memory_and_copies(tmp_path, affine):
    subprocess.run(["cc", "-shared", "-fPIC", DRIVER, "-o", tmp_path / "libcuda.so.1"], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", EXCHANGES, affine], env=environment, check=True)
