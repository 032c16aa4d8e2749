//! The groups that can work on a patch in shared memory, and which of them can follow which.

use graphshot_ir::{DType, Op, Reduction, Value, Window};

use crate::analysis::Product;
use crate::fuse::group::GroupRef;
use crate::fuse::{Anchor, Destination, Fused, Store};
use crate::index::maps;

/// The elements in 16 bytes.
pub const CHUNK: usize = 8;
/// A thread's loop over the taps is unrolled, so their number bounds its code.
const MAX_TAPS: usize = 64;

#[derive(Clone, Copy)]
pub enum Work<'c> {
    /// A convolution from every channel to every channel.
    Dense(Product<'c>),
    Depthwise(Product<'c>),
    /// A pool, or a reduction over all the pixels.
    Pool(Reduction),
}

/// A group whose anchor slides a window over an image.
#[derive(Clone)]
pub struct Layer<'c> {
    pub cx: GroupRef<'c>,
    pub work: Work<'c>,
    pub input: Value,
    pub result: Value,
    /// The 16-bit type that it takes its input in.
    pub dtype: DType,
    pub size: [usize; 2],
    pub window: Window,
}

impl<'c> Layer<'c> {
    pub fn of(cx: GroupRef<'c>) -> Option<Self> {
        let (graph, group) = (cx.graph, cx.group());
        let is_anchor =
            |op: &Op| matches!(op, Op::Conv { .. } | Op::Pool { .. } | Op::Reduce { .. });
        let [node] = Vec::from_iter(cx.nodes().filter(|node| is_anchor(&node.op)))[..] else {
            return None;
        };
        let (input, result) = (node.operands[0], node.results[0]);
        let &[_, channels, height, width] = graph.shape(input) else { return None };
        let (work, size, window) = match (&node.op, &group.anchor) {
            (Op::Conv { window, .. }, Anchor::Product { .. }) => {
                let product =
                    cx.piece.product(result).filter(|x| x.bytes.is_none() && !x.has_loose_codes)?;
                let work = match (product.batch, product.channels, product.columns) {
                    (1, ..) => Work::Dense(product),
                    (_, 1, 1) => Work::Depthwise(product),
                    _ => return None,
                };
                let is_taken =
                    cx.constants.contains(product.right) && cx.multiplier(&product).rounds();
                (is_taken.then_some(work)?, product.filter(), window.clone())
            }
            (Op::Pool { kind, size, window }, Anchor::Pool) => {
                (Work::Pool(*kind), &size[..], window.clone())
            }
            (Op::Reduce { kind, axes }, Anchor::Reduce { .. })
                if axes == &[2, 3] && group.members.iter().all(|member| !member.per_term) =>
            {
                (Work::Pool(*kind), &[height, width][..], Window::unit(2))
            }
            _ => return None,
        };
        let (dtype, suits) = match work {
            Work::Dense(product)
                if !product.is_thin() || cx.piece.options.across_layers == Some(true) =>
            {
                (cx.factor_type(&product), true)
            }
            // To round what the program would not store would change it.
            _ => (cx.precisions.storage_type(input), cx.fusion.is_loaded(input, cx.number)),
        };
        let suits = suits
            && (channels % CHUNK == 0 || (channels <= 4 && matches!(work, Work::Dense(_))))
            && matches!(dtype, DType::F16 | DType::BF16)
            && !cx.constants.contains(input)
            && graph.shape(result)[1].is_multiple_of(CHUNK)
            && size[0].saturating_mul(size[1]) <= MAX_TAPS;
        let size = [size[0], size[1]];
        suits.then_some(Self { cx, work, input, result, dtype, size, window })
    }

    /// The layers of the chain that has these groups.
    pub fn all(fused: &'c Fused, groups: &[usize]) -> Vec<Self> {
        groups.iter().filter_map(|&group| Self::of(fused.group(group))).collect()
    }

    /// The value that the layer stores, if it stores nothing else, and that element for element.
    pub fn only_store(&self) -> Option<Value> {
        let group = self.cx.group();
        let [Store { value, destination: Destination::Arena }] = group.stores[..] else {
            return None;
        };
        let is_in_step = self.cx.graph.shape(value) == group.domain
            && group.member(value)?.point == maps::axis_variables(&group.domain);
        (is_in_step && self.cx.precisions.storage_type(value) == self.dtype).then_some(value)
    }

    /// Whether it reads all that `earlier` stores, and only under its window.
    pub fn can_follow(&self, earlier: &Self) -> bool {
        let reads = self.cx.nodes().flat_map(|node| &node.operands).filter(|&&x| x == self.input);
        earlier.only_store() == Some(self.input)
            && earlier.dtype == self.dtype
            && reads.count() == 1
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.work, Work::Dense(_))
    }

    pub fn taps(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub fn input_shape(&self) -> &'c [usize] {
        self.cx.graph.shape(self.input)
    }

    pub fn shape(&self) -> &'c [usize] {
        self.cx.graph.shape(self.result)
    }

    /// How many of its input's pixels lie under so many neighbouring windows, along an axis.
    pub fn reach(&self, axis: usize, windows: usize) -> usize {
        let Window { strides, dilations, .. } = &self.window;
        let within = (self.size[axis] - 1).saturating_mul(dilations[axis]);
        (windows - 1).saturating_mul(strides[axis]).saturating_add(within).saturating_add(1)
    }

    /// What it takes its input to be outside the image.
    pub fn padding(&self) -> f64 {
        match self.work {
            Work::Pool(kind) => kind.identity(self.dtype),
            _ => 0.0,
        }
    }

    /// At most the bytes of its small constants, such as biases, which shared memory keeps.
    pub fn kept_bytes(&self) -> usize {
        let GroupRef { graph, constants, .. } = self.cx;
        let bytes = |&value: &Value| match (self.work, graph.ty(value)) {
            (Work::Dense(product), _) if value == product.right => 0,
            (Work::Depthwise(product), ty) if value == product.right => ty.elements() * 2,
            (_, ty) if constants.contains(value) && ty.elements() == self.shape()[1] => ty.bytes(),
            _ => 0,
        };
        self.cx.group().reads.iter().map(bytes).sum()
    }
}
