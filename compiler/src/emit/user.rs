//! A user's kernel, as a device function that a kernel of ours calls.
//!
//! The compiler then checks the arguments against its parameters, numbers become constants in it,
//! and a loop's body can guard it as it does any other kernel.

use graphshot_ir::{KernelArgument, Op, UserKernel};

use super::operators::type_name;
use super::{Kernel, Printer, Scratch, copy};
use crate::analysis::user_kernel;
use crate::element::{Context, Evaluator, Source, Write};
use crate::select::Launch;

const KIND: &str = "user";
/// Built-ins that sources commonly overload, for vectors or other atomics. In a namespace, that
/// would hide them.
const OVERLOADED: &str = "abs atomicAdd atomicMax atomicMin ceil ceilf cos exp expf fabs fabsf floor \
    floorf fma fmax fmaxf fmin fminf fmod fmodf log logf max min pow powf round rsqrt rsqrtf sin sqrt \
    sqrtf tanh __ldg __shfl_down_sync __shfl_sync __shfl_up_sync __shfl_xor_sync";

/// Whether the kernel with this entry point holds a user's source.
pub fn is_users(entry: &str) -> bool {
    entry.strip_prefix(KIND).is_some_and(|rest| rest.starts_with('_'))
}

pub fn emit(cx: Context, writes: &[Write], scratch: Scratch) -> Vec<Kernel> {
    let (graph, root) = (cx.graph, cx.group().root());
    let kernel = user_kernel(graph, root).expect("it is the anchor");
    let mut operands = graph.producer(root).into_iter().flat_map(|node| &node.operands);
    let (eval, mut results, mut copies) = (Evaluator::new(cx), 0.., Vec::new());
    let mut out = Printer::new(&eval);
    let arguments = kernel.arguments.iter().map(|argument| match *argument {
        KernelArgument::Operand => {
            let value = *operands.next().expect("the node has them all");
            let pointer = match cx.stored_view(value) {
                Some(view) => out.signature.read(&Source::Stored(view)),
                None => out.signature.whole(value, graph.dtype(value)),
            };
            format!("static_cast<const {}*>({pointer})", type_name(graph.dtype(value)))
        }
        KernelArgument::Result(ref ty) => {
            let number = results.next();
            let is_its = |write: &&Write| {
                let op = graph.producer(write.value).map(|node| &node.op);
                matches!(op, Some(&Op::Kernel { result, .. }) if Some(result) == number)
            };
            // A result may be several outputs, or be read by nothing.
            let mut views = writes.iter().filter(is_its).map(|write| write.view.clone());
            let first = views.next().unwrap_or_else(|| scratch(ty.dtype, &ty.shape));
            copies.extend(
                views.map(|view| copy(first.buffer, view.buffer, ty.bytes(), &kernel.name)),
            );
            out.signature.write(&first)
        }
        KernelArgument::Integer(number) if number == i64::MIN => "i64(1ull << 63)".into(),
        KernelArgument::Integer(number) => number.to_string(),
        KernelArgument::Float(number) if number.is_finite() => format!("{number:?}"),
        KernelArgument::Float(number) => {
            format!("__longlong_as_double({:#x}ull)", number.to_bits())
        }
        KernelArgument::Bool(truth) => truth.to_string(),
    });
    let arguments = Vec::from_iter(arguments).join(", ");
    out.line(format!("user::{}({arguments});", kernel.name));
    out.code.definitions = as_device_functions(kernel);
    out.code.exits_early = true;

    let [blocks, threads] = [kernel.grid, kernel.block].map(|extents| extents.iter().product());
    let launch = Launch { shared_bytes: kernel.shared_bytes, ..Launch::new(blocks, threads) };
    let users_shape = Some([kernel.grid, kernel.block].map(|extents| extents.map(|n| n as u32)));
    [Kernel { users_shape, ..Kernel::new(&[cx], KIND, launch, out) }]
        .into_iter()
        .chain(copies)
        .collect()
}

/// The source in a namespace of its own, under its own name and line numbers.
fn as_device_functions(UserKernel { name, source, file, .. }: &UserKernel) -> String {
    let file = file.as_ref().and_then(|file| file.file_name());
    let file = file
        .map_or(format!("the source of {name}"), |file| file.to_string_lossy().into())
        .replace(|c: char| !c.is_ascii_alphanumeric() && !"._- ".contains(c), "_");
    // NVRTC cannot restore a macro, so these are not redefined.
    let source = source
        .replace("__global__", "__device__")
        .replace("__grid_constant__", "")
        .replace("__launch_bounds__", "UNUSED_BOUNDS")
        .replace("__maxnreg__", "UNUSED_BOUNDS");
    let named = OVERLOADED.split(' ').filter(|&builtin| source.contains(builtin));
    let usings = String::from_iter(named.map(|builtin| format!("using ::{builtin};\n")));
    format!(
        r#"#define UNUSED_BOUNDS(...)
namespace user {{
{usings}#line 1 "{file}"
{source}

#line 1 "the call of {name}"
}}
// A number that its parameter cannot hold is an error.
#pragma nv_diag_error 69
"#
    )
}
