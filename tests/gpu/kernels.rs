//! Users' kernels, among kernels that start early.

use graphshot::{Engine, Model, Precision};

use crate::card::{gpu, options};
use crate::sanitizer;
use crate::support::kernels::cases;
use crate::support::oracle::Oracle;

#[test]
#[ignore = "needs a GPU"]
fn users_kernels_give_what_their_definitions_do() {
    for (case, precision) in cases().iter().flat_map(|x| [(x, Precision::F32), (x, Precision::F16)])
    {
        let model = Model::from_graph(case.graph.clone(), &options().precision(precision));
        let plan = model.unwrap().compile().unwrap();
        let engine = Engine::new(&plan, gpu()).unwrap();
        let mut session = engine.session_with(&sanitizer::session_options(&plan)).unwrap();
        let oracle = Oracle::new(&case.graph, &case.inputs, precision).unwrap();
        for _ in 0..20 {
            session.poison().unwrap();
            let checked = oracle.check(&session.call(&case.inputs).unwrap());
            checked.unwrap_or_else(|why| panic!("{why}, with {precision} in\n{:#}", case.graph));
        }
    }
}
