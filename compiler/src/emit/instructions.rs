//! The text of the tensor cores' instructions, which name their types and each of their registers.

use graphshot_ir::DType;

use crate::fuse::Multiplier;

const SWIZZLE: &str = include_str!("cuda/swizzle.cuh");
pub const WARP_PRIMITIVES: &str = include_str!("cuda/warp.cuh");
const WARPGROUP: &str = include_str!("cuda/wgmma.cuh");
const TRIPLE: &str = include_str!("cuda/triple.cuh");
const AS_THEY_ARE: &str =
    "__device__ inline Words<4> as_factors(Words<4> numbers) { return numbers; }\n";
const ROUNDED: &str = "\
__device__ inline Words<4> as_factors(Words<4> numbers) {
  for (unsigned& word : numbers.word) word = __float_as_uint(to_tf32(__uint_as_float(word)));
  return numbers;
}
";

/// All that a kernel on tiles starts with. `as_factors` makes what `multiply_slice` takes.
pub fn for_warps(multiplier: Multiplier) -> String {
    let (depth, ty) = depth_and_type(multiplier.dtype());
    let factors = match multiplier {
        Multiplier::Tf32 => ROUNDED,
        Multiplier::TripleTf32 => TRIPLE,
        _ => AS_THEY_ARE,
    };
    format!(
        "#define FACTOR \"{ty}\"\n#define MMA_SHAPE \"m16n8k{depth}\"\n\n{WARP_PRIMITIVES}\n{SWIZZLE}\n{factors}"
    )
}

/// `wgmma`, which multiplies 64 lines by so many columns, and what goes with it. The columns are lines
/// too, unless the lines of the right operand lie `across` the depth. Without ADDS, the sums start anew.
pub fn for_warpgroups(dtype: DType, columns: usize, across: bool) -> String {
    let sums = columns / 2;
    let transposes =
        if dtype == DType::F32 { String::new() } else { format!(", 0, {}", u8::from(across)) };
    let operands = format!("%{sums}, %{}, %{}, 1, 1{transposes}", sums + 1, sums + 2);
    let signature = format!("wgmma(float (&d)[{sums}], u64 left, u64 right)");
    let inputs = "\"l\"(left), \"l\"(right), \"n\"(int(ADDS))";
    format!(
        "{WARPGROUP}\ntemplate <bool ADDS = true>\n{}",
        wgmma(&signature, dtype, columns, &operands, inputs)
    )
}

/// A `wgmma` whose left operand is in registers, and whose right is 16 lines across the depth.
pub fn transposed_wgmma(dtype: DType, columns: usize) -> String {
    let signature = "wgmma_transposed(float* d, const unsigned (&left)[4], u64 right)";
    let inputs = "\"r\"(left[0]), \"r\"(left[1]), \"r\"(left[2]), \"r\"(left[3]), \"l\"(right)";
    let [a, b, c, d, right] = std::array::from_fn(|operand| columns / 2 + operand);
    wgmma(
        signature,
        dtype,
        columns,
        &format!("{{%{a}, %{b}, %{c}, %{d}}}, %{right}, 1, 1, 1, 1"),
        inputs,
    )
}

fn depth_and_type(dtype: DType) -> (usize, &'static str) {
    if dtype.size() == 2 { (16, dtype.name()) } else { (8, "tf32") }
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
