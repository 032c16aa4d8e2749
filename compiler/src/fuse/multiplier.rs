//! What multiplies the operands of a product in tiles, or of a GEMV.

use graphshot_ir::{DType, Value};

use crate::Precision;
use crate::analysis::{Code, Product};
use crate::optimize::Piece;

/// In a shallower product of f32, the roundings of the tensor cores would show beside plain sums'.
const LEAST_TRIPLE_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Multiplier {
    /// Tensor cores, on f16 or bf16.
    Narrow(DType),
    Tf32,
    /// 3xTF32: tensor cores at f32's accuracy. Each operand is a high and a low part in TF32.
    TripleTf32,
    /// Tensor cores, on such bytes of the left operand. Integers are summed in i32.
    Bytes(Code),
    /// The tensor cores for f64.
    Double,
    /// No tensor cores: a SIMT GEMM in f32 or f64.
    Plain(DType),
}

impl Multiplier {
    pub fn of(piece: &Piece, product: &Product) -> Self {
        let (machine, result) = (&piece.machine, product.result);
        let plain = Self::Plain(piece.graph.dtype(result).arithmetic());
        let is_gemv = product.is_gemv(&piece.constants.folded);
        match Self::on_tensor_cores(piece, result) {
            _ if let Some(code) = product.bytes => Self::Bytes(code),
            _ if !piece.options.tensor_cores => plain,
            multiplier if !machine.has_tensor_cores_for(multiplier.dtype()) => plain,
            // A GEMV has the time to spare for f32, unless it has many rows and 16-bit weights.
            Self::Narrow(dtype) if dtype == piece.graph.dtype(result) => Self::Narrow(dtype),
            Self::Narrow(_)
                if is_gemv && product.has_few_rows() && !piece.options.narrows_few_rows =>
            {
                plain
            }
            Self::Tf32 | Self::TripleTf32 if is_gemv => plain,
            Self::TripleTf32 if product.depth() < LEAST_TRIPLE_DEPTH => plain,
            Self::TripleTf32 | Self::Double if !machine.has_wide_tensor_cores => plain,
            multiplier => multiplier,
        }
    }

    /// For the product with this result, where tensor cores must be used.
    pub fn on_tensor_cores(Piece { graph, precisions, .. }: &Piece, result: Value) -> Self {
        match precisions.factor_type(graph, result) {
            DType::F32 if precisions.of_product(result) == Precision::TF32 => Self::Tf32,
            DType::F32 => Self::TripleTf32,
            DType::F64 => Self::Double,
            dtype => Self::Narrow(dtype),
        }
    }

    /// What a GEMV's weights are packed for: as for many rows, so that a plan holds them once.
    pub fn of_weights(piece: &Piece, result: Value) -> Self {
        let has_tf32 = piece.options.tensor_cores && piece.machine.has_tensor_cores_for(DType::F32);
        match Self::on_tensor_cores(piece, result) {
            Self::Tf32 if !has_tf32 => Self::Plain(DType::F32),
            multiplier => multiplier,
        }
    }

    /// The type of the operands in shared memory.
    pub fn dtype(self) -> DType {
        match self {
            Self::Narrow(dtype) | Self::Plain(dtype) => dtype,
            Self::Tf32 | Self::TripleTf32 => DType::F32,
            Self::Bytes(code) => code.dtype(),
            Self::Double => DType::F64,
        }
    }

    pub fn sum_type(self) -> DType {
        match self {
            Self::Bytes(Code::Fp8) => DType::F32,
            Self::Bytes(_) => DType::I32,
            _ => self.dtype().arithmetic(),
        }
    }

    /// Whether it takes operands of fewer bits than f32 has.
    pub fn rounds(self) -> bool {
        matches!(self, Self::Narrow(_) | Self::Tf32 | Self::Bytes(_))
    }
}
