//! Lets a product's result take the place of what its epilogue reads for the last time, such as a
//! residual. Fewer bytes then pass through the L2 cache.

use std::collections::{HashMap, HashSet};

use super::edges::Order;
use super::node::Node;
use crate::Options;
use crate::element::view::{Buffer, View};

/// Each of the `pairs` is of a buffer that a kernel reads only where it writes the other. They
/// become one if that adds no edge.
pub fn overwrite(kernels: &mut [Node], pairs: &[(Buffer, Buffer)], options: &Options) {
    if options.keep_values || pairs.is_empty() {
        return;
    }
    let ancestry = Order::new(kernels, options.small_arena).ancestry;
    let mut users: HashMap<Buffer, Vec<(usize, &View)>> = HashMap::new();
    for (index, kernel) in kernels.iter().enumerate() {
        for view in kernel.accesses() {
            users.entry(view.buffer).or_default().push((index, view));
        }
    }
    let (mut merged, mut replaced) = (HashMap::new(), HashSet::new());
    for &(old, new) in pairs {
        let (Some(earlier), Some(later)) = (users.get(&old), users.get(&new)) else { continue };
        let (writer, written) = later[0];
        let is_alike = |view: &View| *view == View { buffer: view.buffer, ..written.clone() };
        let is_free = [old, new].iter().all(|own| matches!(own, Buffer::Temporary(_)))
            && earlier.iter().chain(later).all(|user| is_alike(user.1))
            && earlier.iter().all(|user| user.0 == writer || ancestry.precedes(user.0, writer))
            && !merged.contains_key(&new)
            && !replaced.contains(&old);
        if is_free {
            merged.insert(new, *merged.get(&old).unwrap_or(&old));
            replaced.insert(old);
        }
    }
    let renamed = |buffer| *merged.get(&buffer).unwrap_or(&buffer);
    kernels.iter_mut().for_each(|kernel| kernel.rename(&renamed));
}
