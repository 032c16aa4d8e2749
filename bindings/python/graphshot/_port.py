"""Inputs and outputs, and their element types."""

from dataclasses import dataclass

# Each element type's name in NumPy and in other array libraries, and in ONNX.
_NAMES = {
    "f64": ("float64", "double"),
    "f32": ("float32", "float"),
    "f16": ("float16", "float16"),
    "bf16": ("bfloat16", "bfloat16"),
    "i64": ("int64", "int64"),
    "i32": ("int32", "int32"),
    "i8": ("int8", "int8"),
    "u8": ("uint8", "uint8"),
    "i16": ("int16", "int16"),
    "u16": ("uint16", "uint16"),
    "u32": ("uint32", "uint32"),
    "u64": ("uint64", "uint64"),
    "bool": ("bool", "bool"),
}
ARRAY_DTYPES = {own: array for own, (array, _) in _NAMES.items()}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: str
    """As array libraries spell it: `float32`."""
    shape: tuple[int, ...]

    @property
    def type(self) -> str:
        """As onnxruntime spells it: `tensor(float)`."""
        return f"tensor({dict(_NAMES.values())[self.dtype]})"

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"
