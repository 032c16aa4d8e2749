//! The text of the tensor cores' instructions, which name their types and each of their registers.

use graphshot_ir::DType;

use super::operators::type_name;
use crate::analysis::Code;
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
    let (depth, [left, right]) = depth_and_types(multiplier);
    let factors = match multiplier {
        Multiplier::Tf32 => ROUNDED,
        Multiplier::TripleTf32 => TRIPLE,
        _ => AS_THEY_ARE,
    };
    format!(
        "#define FACTORS \"{left}.{right}\"\n#define MMA_SHAPE \"m16n8k{depth}\"\n\n{WARP_PRIMITIVES}\n{SWIZZLE}\n{factors}"
    )
}

/// `wgmma`, which multiplies 64 lines by so many columns, and what goes with it. The columns are lines
/// too, unless the lines of the right operand lie `across` the depth. Without ADDS, the sums start anew.
pub fn for_warpgroups(multiplier: Multiplier, columns: usize, across: bool) -> String {
    let (sums, ty) = (columns / 2, type_name(multiplier.sum_type()));
    let signs_and_transposes = match multiplier {
        Multiplier::Narrow(_) => format!(", 1, 1, 0, {}", u8::from(across)),
        Multiplier::Bytes(Code::I8 | Code::U8) => String::new(),
        _ => ", 1, 1".into(),
    };
    let operands = format!("%{sums}, %{}, %{}{signs_and_transposes}", sums + 1, sums + 2);
    let signature = format!("wgmma({ty} (&d)[{sums}], u64 left, u64 right)");
    let inputs = "\"l\"(left), \"l\"(right), \"n\"(int(ADDS))";
    format!(
        "{WARPGROUP}\ntemplate <bool ADDS = true>\n{}",
        wgmma(&signature, multiplier, columns, &operands, inputs)
    )
}

/// A `wgmma` whose left operand is in registers, and whose right is 16 lines across the depth.
pub fn transposed_wgmma(multiplier: Multiplier, columns: usize) -> String {
    let signature = "wgmma_transposed(float* d, const unsigned (&left)[4], u64 right)";
    let inputs = "\"r\"(left[0]), \"r\"(left[1]), \"r\"(left[2]), \"r\"(left[3]), \"l\"(right)";
    let [a, b, c, d, right] = std::array::from_fn(|operand| columns / 2 + operand);
    wgmma(
        signature,
        multiplier,
        columns,
        &format!("{{%{a}, %{b}, %{c}, %{d}}}, %{right}, 1, 1, 1, 1"),
        inputs,
    )
}

fn depth_and_types(multiplier: Multiplier) -> (usize, [&'static str; 2]) {
    match multiplier {
        Multiplier::Narrow(dtype) => (16, [dtype.name(); 2]),
        Multiplier::Bytes(Code::I8) => (32, ["s8", "s8"]),
        Multiplier::Bytes(Code::U8) => (32, ["u8", "s8"]),
        Multiplier::Bytes(Code::Fp8) => (32, ["e4m3"; 2]),
        _ => (8, ["tf32"; 2]),
    }
}

fn wgmma(
    signature: &str,
    multiplier: Multiplier,
    columns: usize,
    operands: &str,
    inputs: &str,
) -> String {
    let (sum, register) =
        if multiplier.sum_type() == DType::I32 { ("s32", 'r') } else { ("f32", 'f') };
    let list = |item: &dyn Fn(usize) -> String, between: &str| {
        let items: Vec<_> = (0..columns / 2).map(item).collect();
        items.chunks(8).map(|line| line.join(", ")).collect::<Vec<_>>().join(between)
    };
    let registers = list(&|i| format!("%{i}"), ", \"\n      \"");
    let outputs = list(&|i| format!("\"+{register}\"(d[{i}])"), ",\n        ");
    let (depth, [left, right]) = depth_and_types(multiplier);
    format!(
        "__device__ inline void {signature} {{\n  asm volatile(\n      \
         \"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{sum}.{left}.{right} {{\"\n      \
         \"{registers}}}, {operands};\"\n      : {outputs}\n      : {inputs});\n}}\n\n"
    )
}
