//! Where several blocks share a query's keys: what each leaves, and the kernel that merges it.

use graphshot_ir::DType;

use super::block::{AttentionBlock, Run};
use crate::element::{Context, Evaluator, Stored, View, Write};
use crate::emit::{Kernel, Printer, Scratch};
use crate::index::{Condition, Index};
use crate::select::attention::Problem;
use crate::select::direct::{Place, Share, Walk};

/// By split, head and query: the sums of values, and then the peak and the total of their weights.
pub struct Partials {
    view: View,
    width: usize,
}

impl Partials {
    pub fn new(&Problem { splits, heads, queries, width, .. }: &Problem, scratch: Scratch) -> Self {
        // Four more columns keep the rows aligned.
        Self { view: scratch(DType::F32, &[splits, heads, queries, width + 4]), width }
    }

    pub fn stored(&self, block: &mut AttentionBlock) -> Vec<Stored> {
        let mut stored = Vec::new();
        for (nth, Run { query, column, is_real }) in block.runs().into_iter().enumerate() {
            let sums =
                (0..4usize).map(|i| (format!("sums[{i}]"), column.clone() + i, is_real.clone()));
            let is_first = Condition::below(&column, 1).and(&is_real);
            let others = ["peak", "total"].into_iter().zip(self.width..);
            let others =
                others.map(|(field, column)| (field.into(), column.into(), is_first.clone()));
            for (field, column, mask) in sums.chain(others) {
                let at = self.view.address(&[
                    block.split.clone(),
                    block.head.clone(),
                    query.clone(),
                    column,
                ]);
                let scalar = block.eval.dag.named(format!("runs[{nth}].{field}"), DType::F32);
                stored.push(Stored { view: self.view.clone(), at, scalar, mask });
            }
        }
        stored
    }

    /// A thread merges four columns, in the order of the splits. `definitions` has the struct `Run`.
    pub fn merge(&self, cx: Context, writes: &[Write], definitions: String) -> Kernel {
        let [splits, heads, queries, _] = self.view.shape[..] else {
            unreachable!("it has four axes")
        };
        let walk = Walk::new(
            &[heads, queries, self.width],
            &[0, 1, 2],
            Share::Lanes(4),
            cx.machine.multiprocessors,
        );
        let (mut eval, Place { points, is_inside, .. }) = (Evaluator::new(cx), walk.place());
        let [head, query, column] = &points[0][..] else { unreachable!("it has three axes") };
        let of_split = |split: usize| {
            let columns = (0..4usize)
                .map(|i| column.clone() + i)
                .chain([self.width, self.width + 1].map(Index::from));
            let point = |column| [split.into(), head.clone(), query.clone(), column];
            Vec::from_iter(
                columns
                    .map(|column| eval.load(self.view.clone(), &point(column), Condition::ALWAYS)),
            )
        };
        let partials = Vec::from_iter((0..splits).map(of_split));
        let run =
            Run { query: query.clone(), column: column.clone(), is_real: is_inside[0].clone() };
        let stored = run.epilogue(&mut eval, head, "run", writes);

        let mut out = Printer::new(&eval);
        out.wait(&[], 0);
        out.define(&partials.concat());
        let names = partials.iter().map(|each| Vec::from_iter(each.iter().map(|&x| out.name(x))));
        let names = Vec::from_iter(names);
        out.line("Run run;");
        names.iter().for_each(|each| out.line(format!("run.peak = fmaxf(run.peak, {});", each[4])));
        for each in &names {
            let (sums, weights) = (each[..4].join(", "), each[4..].join(", "));
            out.line(format!("run.add(Vector<float, 4>{{{{{sums}}}}}.lane, {weights});"));
        }
        out.store(&stored);
        out.code.definitions = definitions;
        let mut kernel = Kernel::new(&[cx], "merge of", walk.launch(), out);
        kernel.effort.flops = 0;
        kernel
    }
}
