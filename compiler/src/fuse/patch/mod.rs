//! Depth-first (fused-layer) execution: several convolutions, depthwise convolutions and pools in one
//! kernel, each of which reads only the one before it.
//!
//! A block makes a patch of the last layer's image. Each earlier layer computes the pixels that the
//! next one's windows cover, and leaves them in shared memory, rounded as they would be stored. The
//! weights stay there too, so this pays where they are small.

mod cost;
mod design;
mod layer;

use std::collections::HashMap;

use graphshot_ir::{Value, Window};

use super::group::GroupRef;
pub use cost::*;
pub use design::*;
pub use layer::*;

/// Each further layer widens the halo that those before it compute again.
const MAX_LAYERS: usize = 3;

/// The chains that pay, each as its groups in order. `contexts` has one for each group with a kernel.
pub fn find_all<'c>(contexts: impl Iterator<Item = GroupRef<'c>> + Clone) -> Vec<Vec<usize>> {
    let mut readers: HashMap<Value, usize> = HashMap::new();
    for &value in contexts.clone().flat_map(|cx| &cx.group().reads) {
        *readers.entry(value).or_default() += 1;
    }
    // The runs of layers that could each follow the last, and by value the run that ends in it.
    let (mut runs, mut ends) = (Vec::<Vec<Layer>>::new(), HashMap::<Value, usize>::new());
    for layer in contexts.filter_map(Layer::of) {
        let follows = |&run: &usize| runs[run].last().is_some_and(|last| layer.can_follow(last));
        let run = ends.remove(&layer.input).filter(follows).unwrap_or_else(|| {
            runs.push(Vec::new());
            runs.len() - 1
        });
        let handed_on = layer.only_store().filter(|value| readers[value] == 1);
        ends.extend(handed_on.map(|value| (value, run)));
        runs[run].push(layer);
    }
    let mut known = HashMap::new();
    runs.iter().flat_map(|run| cut(run, &mut known)).collect()
}

/// The times of the chains that were weighed, by all that those depend on.
type Known = HashMap<(String, Vec<[usize; 2]>), f64>;

/// The quickest way to cut a run into kernels.
fn cut(run: &[Layer], known: &mut Known) -> Vec<Vec<usize>> {
    let mut microseconds = |layers: &[Layer]| match layers {
        [alone] => alone.microseconds(),
        _ => {
            let time = |design: &Design| design.estimate().microseconds;
            let best = || Design::all(layers).iter().map(time).fold(f64::INFINITY, f64::min);
            let epilogues =
                layers.iter().map(|layer| [layer.kept_bytes(), layer.cx.fused_instructions()]);
            let time = *known.entry((problem(layers), epilogues.collect())).or_insert_with(best);
            let is_forced = layers[0].cx.piece.options.across_layers == Some(true);
            if is_forced && time.is_finite() { 0.0 } else { time }
        }
    };
    // For each start of the run: its best time, and the length of its last kernel.
    let mut best = vec![(0.0, 0)];
    for end in 1..=run.len() {
        let ways = (1..=end.min(MAX_LAYERS))
            .rev()
            .map(|n| (best[end - n].0 + microseconds(&run[end - n..end]), n));
        let quickest = ways.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a layer can be alone");
        best.push(quickest);
    }
    let (mut chains, mut end) = (Vec::new(), run.len());
    while end > 0 {
        let layers = &run[end - best[end].1..end];
        end -= layers.len();
        let groups = Vec::from_iter(layers.iter().map(|layer| layer.cx.number));
        chains.extend((groups.len() > 1).then_some(groups));
    }
    chains
}

/// What tells a chain from others.
pub fn problem(layers: &[Layer]) -> String {
    let describe = |layer: &Layer| {
        let Layer { cx, size, window: Window { strides, dilations, before, .. }, .. } = layer;
        let kind = if matches!(layer.work, Work::Depthwise(_)) { "depthwise " } else { "" };
        let dilated =
            if dilations == &[1, 1] { String::new() } else { format!(" dilated {dilations:?}") };
        let (ops, shape) = (cx.label(), layer.shape());
        format!("{kind}{ops} {size:?} by {strides:?}{dilated} pad {before:?} to {shape:?}")
    };
    let described = Vec::from_iter(layers.iter().map(describe)).join(", ");
    format!("{:?} {described}", layers[0].input_shape())
}
