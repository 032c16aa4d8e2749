//! The text of the tensor cores' instructions, which name their types and each of their registers.

use graphshot_ir::DType;

const SWIZZLE: &str = include_str!("cuda/swizzle.cuh");
pub const WARP_PRIMITIVES: &str = include_str!("cuda/warp.cuh");
const WARPGROUP: &str = include_str!("cuda/wgmma.cuh");

/// All that a kernel on tensor cores starts with. F32 stands for TF32.
pub fn for_warps(dtype: DType) -> String {
    let (depth, ty) = depth_and_type(dtype);
    format!(
        "#define FACTOR \"{ty}\"\n#define MMA_SHAPE \"m16n8k{depth}\"\n\n{WARP_PRIMITIVES}\n{SWIZZLE}"
    )
}

/// `wgmma`, which multiplies 64 lines by so many others, and what goes with it.
pub fn for_warpgroups(dtype: DType, columns: usize) -> String {
    let sums = columns / 2;
    let transposes = if dtype == DType::F32 { "" } else { ", 0, 0" };
    let operands = format!("%{sums}, %{}, 1, 1, 1{transposes}", sums + 1);
    let signature = format!("wgmma(float (&d)[{sums}], u64 left, u64 right)");
    let function = wgmma(&signature, dtype, columns, &operands, "\"l\"(left), \"l\"(right)");
    format!("{WARPGROUP}\n{function}")
}

/// A `wgmma` whose left operand is in registers, and whose right is 16 lines across the depth.
pub fn transposed_wgmma(dtype: DType) -> String {
    let signature = "wgmma_transposed(float* d, const unsigned (&left)[4], u64 right)";
    let inputs = "\"r\"(left[0]), \"r\"(left[1]), \"r\"(left[2]), \"r\"(left[3]), \"l\"(right)";
    wgmma(signature, dtype, 64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", inputs)
}

fn depth_and_type(dtype: DType) -> (usize, &'static str) {
    if dtype == DType::F32 { (8, "tf32") } else { (16, dtype.name()) }
}

fn wgmma(signature: &str, dtype: DType, columns: usize, operands: &str, inputs: &str) -> String {
    let list = |item: fn(usize) -> String, between: &str| {
        let items: Vec<_> = (0..columns / 2).map(item).collect();
        items.chunks(8).map(|line| line.join(", ")).collect::<Vec<_>>().join(between)
    };
    let registers = list(|i| format!("%{i}"), ", \"\n      \"");
    let outputs = list(|i| format!("\"+f\"(d[{i}])"), ",\n        ");
    let (depth, ty) = depth_and_type(dtype);
    format!(
        "__device__ inline void {signature} {{\n  asm volatile(\n      \
         \"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{ty}.{ty} {{\"\n      \
         \"{registers}}}, {operands};\"\n      : {outputs}\n      : {inputs});\n}}\n\n"
    )
}
