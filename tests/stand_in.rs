//! An engine's refits, on a stand-in for the driver, which runs a graph's copies and no kernel.

mod support;

use graphshot::{Device, Engine, ErrorKind, Model, Options, Plan, Tensor};
use graphshot_ir::text;
use graphshot_runtime::format::{Address, Space, Work};
use support::driver;
use support::swapping::assert_replays_see_one_set;
use support::weights::{Named, with_names};

fn weights(value: f32) -> Named {
    ["w0", "w1"].map(|name| (name.into(), Tensor::vector(vec![value; 2048]))).into()
}

/// Its outputs are its two weights, which it copies one after the other.
fn plan() -> Plan {
    let source = "graph g() -> (a = random(f32[2048]), b = random(f32[2048])) {}";
    let graph = text::parse(source, "g.gsir".as_ref(), &Default::default()).unwrap();
    let options = Options::new().targets(&["sm_90a".parse().unwrap()]).refittable(true);
    let model = Model::from_graph(with_names(&graph, Tensor::clone).0, &options);
    let mut program = model.unwrap().generate().unwrap();
    let (nodes, recipes) =
        (&mut program.variants[0].graph.nodes, program.recipes.as_ref().unwrap());
    *nodes = vec![nodes[0].clone(); 2];
    for (output, (node, offset)) in
        nodes.iter_mut().zip(recipes.steps.iter().filter_map(|x| x.constant)).enumerate()
    {
        let from = Address { space: Space::Constant, offset: offset as u64 };
        let to = Address { space: Space::Output(output), offset: 0 };
        (node.work, node.writes) = (Work::Copy { from, to, bytes: 8192 }, Vec::new());
    }
    program.sources.clear();
    program.build().unwrap()
}

#[test]
fn a_replay_sees_all_of_the_old_weights_or_all_of_the_new() {
    let folder = tempfile::tempdir().unwrap();
    // SAFETY: the stand-in runs nothing as it loads. The runtime then finds it by its name.
    let _driver =
        unsafe { libloading::Library::new(driver::build(folder.path(), "COPY_MICROSECONDS=200")) }
            .unwrap();
    let engine = Engine::new(&plan(), Device::new(0).unwrap()).unwrap();
    assert_replays_see_one_set(&engine, &[weights(1.0), weights(2.0)], &[], 200);

    let (good, bad) = (Tensor::vector(vec![3f32; 2048]), Tensor::vector(vec![1e300f64; 2048]));
    let refusal = engine.refit(&[("w0", &good), ("w1", &bad)]).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::BadData);
    engine.refit(&[("w1", &good)]).unwrap();
    let expected = [weights(2.0).remove(0).1, good];
    assert_eq!(engine.session().unwrap().call(&[]).unwrap(), expected);
    let again = Engine::new(&engine.plan(), engine.device().clone()).unwrap();
    assert_eq!(again.session().unwrap().call(&[]).unwrap(), expected);
}
