//! What the kernels that compute a product tile by tile have in common.

use graphshot_ir::{DType, Value};

use super::{Context, Evaluator, Scalar, Stored, Write};
use crate::analysis::{DepthOrder, Product};
use crate::index::{Condition, Index, Variable, maps};

/// On tensor cores, one step of the depth takes this much of each row of the left operand, and of
/// each column of the right.
pub const LINE_BYTES: usize = 128;
pub const CHUNK_BYTES: usize = 16;
/// A tile on tensor cores is as wide as some number of these groups of columns.
pub const COLUMN_GROUP: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub fn of(self, product: &Product) -> Value {
        if self == Self::Left { product.left } else { product.right }
    }
}

/// One of the products whose depths a kernel runs through, one after the other.
#[derive(Clone, Copy)]
pub struct Segment<'g> {
    pub product: Product<'g>,
    pub order: DepthOrder,
    /// The segment's steps, among those of all the segments.
    pub first_step: usize,
    pub steps: usize,
}

/// The depth of a sum of products, in steps of equal length.
pub struct Depth<'g> {
    pub segments: Vec<Segment<'g>>,
    pub step: usize,
}

/// Where a block's tile starts.
#[derive(Clone)]
pub struct Corner {
    pub batch: Index,
    pub row: Index,
    pub column: Index,
}

impl Corner {
    pub const ORIGIN: Self = Self { batch: Index::ZERO, row: Index::ZERO, column: Index::ZERO };

    /// The number of tiles of `[rows, columns]`.
    pub fn count(product: &Product, [rows, columns]: [usize; 2]) -> usize {
        product.batch * product.rows.div_ceil(rows) * product.columns.div_ceil(columns)
    }

    pub fn of(product: &Product, sides: [usize; 2], tile: &Index, is_backwards: bool) -> Self {
        let [rows, columns] = sides;
        let grid = [product.batch, product.rows.div_ceil(rows), product.columns.div_ceil(columns)];
        let mut at = maps::unravel(tile, &grid);
        for axis in (0..2).filter(|_| is_backwards) {
            at[axis] = Index::from(grid[axis] - 1) - &at[axis];
        }
        Self { batch: at[0].clone(), row: at[1].clone() * rows, column: at[2].clone() * columns }
    }

    /// The point of the result at a row and a column of the tile, and the condition that there is such
    /// a result. Where the tile overhangs the product, the point is another that is safe to read.
    fn result(&self, product: &Product, row: &Index, column: &Index) -> (Vec<Index>, Condition) {
        let (row, column) = (self.row.clone() + row, self.column.clone() + column);
        let is_inside =
            Condition::below(&row, product.rows).and(&Condition::below(&column, product.columns));
        let (row, column) = (row.clamped(product.rows), column.confined(product.columns));
        (product.result_point(&self.batch, &row, &column), is_inside)
    }

    /// The epilogue of a result in the tile, whose sum the kernel holds at this place of an array. If
    /// the column is even, the next sum must be of the next column.
    pub fn stored(
        &self,
        eval: &mut Evaluator,
        writes: &[Write],
        [row, column]: [&Index; 2],
        (array, place): (&str, usize),
        mask: &Condition,
    ) -> Vec<Stored> {
        let (point, is_inside) = self.result(&eval.cx.products()[0], row, column);
        let (root, mask) = (eval.group.root(), is_inside.and(mask));
        let anchors = match eval.group.halves {
            Some(_) if !column.is_multiple_of(2) => return Vec::new(),
            Some(halves) => halves.to_vec(),
            None => vec![root],
        };
        let sum_type = eval.cx.multiplier(&eval.cx.products()[0]).sum_type();
        let sums = (place..).map(|place| {
            let sum = eval.dag.named(format!("{array}[{place}]"), sum_type);
            eval.dag.convert(sum, eval.graph.dtype(root).arithmetic())
        });
        let anchors = Vec::from_iter(anchors.into_iter().zip(sums));
        eval.enter(&point, &anchors);
        writes.iter().flat_map(|write| eval.all_stored(write, &mask)).collect()
    }
}

impl<'g> Depth<'g> {
    pub fn new(
        products: Vec<Product<'g>>,
        step: usize,
        order: impl Fn(&Product) -> DepthOrder,
    ) -> Self {
        let mut next_step = 0;
        let segment = |product: Product<'g>| {
            let order = order(&product);
            let (first_step, steps) = (next_step, product.padded_depth(order).div_ceil(step));
            next_step += steps;
            Segment { product, order, first_step, steps }
        };
        Self { segments: products.into_iter().map(segment).collect(), step }
    }

    pub fn steps(&self) -> usize {
        self.segments.iter().map(|segment| segment.steps).sum()
    }

    /// The factor at a position along the depth, for a row or a column of the tile.
    pub fn factor(
        &self,
        eval: &mut Evaluator,
        side: Side,
        corner: &Corner,
        line: &Index,
        position: &Index,
    ) -> Scalar {
        let mut chosen = None;
        for Segment { product, order, first_step, steps } in self.segments.iter().rev() {
            let term = product.term(*order, &(position.clone() - first_step * self.step));
            let factor = match side {
                Side::Left => {
                    eval.left_factor(product, &corner.result(product, line, &Index::ZERO).0, &term)
                }
                Side::Right => {
                    eval.right_factor(product, &corner.result(product, &Index::ZERO, line).0, &term)
                }
            };
            let is_here = Condition::below(position, (first_step + steps) * self.step);
            chosen =
                Some(chosen.map_or(factor, |later| eval.dag.select_where(&is_here, factor, later)));
        }
        chosen.expect("a sum has a product")
    }
}

/// The order of the depth for a left operand that threads load, in chunks of this type.
pub fn loaded_order(product: &Product, dtype: DType) -> DepthOrder {
    let chunk = CHUNK_BYTES / dtype.size();
    match product.filter_width() {
        _ if !product.has_few_channels() => product.dense_order(),
        width if width < chunk => DepthOrder::FilterRows { pitch: width.next_power_of_two() },
        width => DepthOrder::FilterRows { pitch: width.next_multiple_of(chunk) },
    }
}

/// Whether an operand's neighbours along the depth are neighbours in the memory that it comes from.
pub fn lies_along_depth(cx: Context, product: &Product, side: Side) -> bool {
    let x = side.of(product);
    let shape = cx.graph.shape(x);
    let depth_axis = match (product.window, side) {
        (Some(_), _) => 1,
        (None, Side::Left) => shape.len() - 1,
        (None, Side::Right) => shape.len() - 2,
    };
    let mut probe = Evaluator::new(cx);
    let element = probe.element(x, &maps::axis_variables(shape));
    let load = probe.dag.main_load(&[element], shape.len());
    load.is_none_or(|(address, _)| address.pace(Variable::Axis(depth_axis)) == 1.0)
}
