//! Sparse products, and the examples that use them.

use std::fs;

use graphshot::{Model, Tensor};
use graphshot_ir::interpret;

use super::{Backend, assert_near, example, parse, ways};
use crate::support::random_graph::tensor_of;
use crate::support::rng::Rng;

/// Rows that are empty, short and long, and one so long that its pieces must grow.
fn uneven(rows: usize, columns: usize, longest: usize) -> (String, usize) {
    let (mut rng, mut offsets, mut indices) = (Rng::new(rows as u64), vec![0], Vec::new());
    for row in 0..rows {
        let usual = if row < 90 { 32 } else { rng.pick(&[0, 0, 1, 2, 5, 31, 63, 64, 65, 170]) };
        let length = if row == rows / 2 { longest } else { usual.min(longest) };
        indices.extend((0..length).map(|_| rng.below(columns)));
        offsets.push(indices.len());
    }
    (format!("csr([{rows}, {columns}], {offsets:?}, {indices:?})"), indices.len())
}

pub fn sparse_products_are_exact_on_whole_numbers(backend: &dyn Backend) {
    let cases = [
        ("f64", 301, 57, "", 40_000),
        ("f32", 200, 301, ", 3", 9000),
        ("f64", 130, 40, ", 11", 300),
        ("f64", 170, 90, ", 8", 3000),
        ("f32", 170, 90, ", 10", 500),
        ("f32", 18_000, 9, ", 1", 32),
        ("f64", 1, 1, "", 1),
        ("f64", 5, 3, ", 2", 0),
    ];
    for (dtype, rows, columns, channels, longest) in cases {
        let (matrix, entries) = uneven(rows, columns, longest);
        let graph = parse(&format!(
            "graph g(x: {dtype}[{columns}{channels}], v: {dtype}[{entries}], b: {dtype}[{rows}{channels}])
                 -> (y, most = reduce_max(y, 0), all = sum(min(y, 9) * b), plain = sparse_matmul(a, x)) {{
               a = {matrix}
               y = relu(sparse_matmul(a, x + 1, values = v) - b)
             }}"
        ));
        let mut rng = Rng::new(5);
        for optimize in [true, false] {
            let model =
                Model::from_graph(parse(&graph.to_string()), &backend.options().optimize(optimize));
            let mut call = backend.prepare(&model.unwrap());
            let inputs = graph.inputs().iter();
            let inputs = Vec::from_iter(
                inputs.map(|port| tensor_of(graph.ty(port.value), || rng.below(5) as f64 - 2.0)),
            );
            let expected = interpret::run(&graph, &inputs).unwrap();
            for (found, expected) in call(&inputs).unwrap().iter().zip(expected) {
                assert_near(&found.to_f64(), &expected.to_f64(), 0.0);
            }
        }
    }
}

pub fn conjugate_gradients_solve_a_sparse_matrix(backend: &dyn Backend) {
    let x = [1.0, -2.0, 3.0, 0.5, 0.0, 4.0];
    let mut b = vec![2.0 * x[0], 0.0, 0.0, 0.0, 0.0, 0.0];
    for (spring, next) in (0..6).map(|spring| (spring, (spring + 1) % 6)) {
        let force = (spring + 1) as f64 * (x[spring] - x[next]);
        b[spring] += force;
        b[next] -= force;
    }
    let model = Model::load(example("cg_sparse.gsir"), &backend.options().dim("N", &[6])).unwrap();
    for mut call in ways(backend, &model) {
        let outputs = call(&[Tensor::vector(b.clone()), Tensor::scalar(1e-13)]).unwrap();
        assert_near(&outputs[0].to_f64(), &x, 1e-11);
        assert_eq!(outputs[1].to_f64(), [6.0]);
    }
}

/// By elimination, from `rank = damping * moves * rank + (1 - damping) * teleport`.
fn exact_ranks(edges: &[(usize, usize)], teleport: &[f64], damping: f64) -> Vec<f64> {
    let nodes = teleport.len();
    let degrees =
        Vec::from_iter((0..nodes).map(|node| edges.iter().filter(|edge| edge.0 == node).count()));
    let mut system = vec![vec![0.0; nodes + 1]; nodes];
    edges.iter().for_each(|&(from, to)| system[to][from] -= damping / degrees[from] as f64);
    for (to, row) in system.iter_mut().enumerate() {
        (0..nodes)
            .filter(|&from| degrees[from] == 0)
            .for_each(|from| row[from] -= damping * teleport[to]);
        row[to] += 1.0;
        row[nodes] = (1.0 - damping) * teleport[to];
    }
    for pivot in 0..nodes {
        let own = system[pivot].clone();
        for (_, row) in system.iter_mut().enumerate().filter(|row| row.0 != pivot) {
            let factor = row[pivot] / own[pivot];
            row.iter_mut().zip(&own).for_each(|(x, own)| *x -= factor * own);
        }
    }
    (0..nodes).map(|node| system[node][nodes] / system[node][node]).collect()
}

pub fn pagerank_and_its_derivative_match_a_direct_solve(backend: &dyn Backend) {
    const NODES: usize = 150;
    const DAMPING: f64 = 0.85;
    // Low numbers are hubs, and every fifth node dangles.
    let mut rng = Rng::new(9);
    let mut edges = vec![(1, NODES - 1)];
    edges.extend((0..900).map(|_| (rng.below(NODES), rng.below(NODES).pow(3) / NODES.pow(2))));
    edges.retain(|edge| edge.0 % 5 != 0);
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("pagerank.gsir");
    fs::copy(example("pagerank.gsir"), &program).unwrap();
    fs::create_dir(folder.path().join("data")).unwrap();
    let lines = String::from_iter(edges.iter().map(|(from, to)| format!("{from}\t{to}\n")));
    fs::write(folder.path().join("data/links.txt"), lines).unwrap();

    let only = |chosen| Vec::from_iter((0..NODES).map(|node| f64::from(node == chosen)));
    let teleports = [vec![1.0 / NODES as f64; NODES], only(7), only(10)];
    for channels in [1, 3] {
        let packed = |column: &dyn Fn(&[f64]) -> Vec<f64>| {
            let columns = Vec::from_iter(teleports[..channels].iter().map(|each| column(each)));
            Vec::from_iter((0..NODES * channels).map(|at| columns[at % channels][at / channels]))
        };
        let ranks = |damping| packed(&|teleport| exact_ranks(&edges, teleport, damping));
        let slopes = ranks(DAMPING + 1e-5).into_iter().zip(ranks(DAMPING - 1e-5));
        let slopes = Vec::from_iter(slopes.map(|(above, below)| (above - below) / 2e-5));

        let options =
            backend.options().dim("N", &[NODES]).dim("K", &[channels]).derivative("damping");
        let teleport = Tensor::new(&[NODES, channels], packed(&<[f64]>::to_vec)).unwrap();
        let mut inputs = [teleport, Tensor::scalar(DAMPING), Tensor::scalar(1e-14)];
        for mut call in ways(backend, &Model::load(&program, &options).unwrap()) {
            let outputs = call(&inputs).unwrap();
            assert_near(&outputs[0].to_f64(), &ranks(DAMPING), 1e-13);
            assert_near(&outputs[2].to_f64(), &slopes, 1e-8);
        }
        inputs[1] = Tensor::scalar(f64::NAN);
        let error = interpret::run(&Model::load(&program, &options).unwrap().graphs()[0], &inputs);
        assert!(error.unwrap_err().to_string().contains("limit of 5000 trips"));
    }
}
