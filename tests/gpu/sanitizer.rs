//! How the tests adapt to compute-sanitizer, which `tests/gpu/endure` tells them of.

use std::env;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use graphshot::{Plan, SessionOptions};

/// How long a sweep of cases may take. It is set only under the sanitizer.
fn allowance() -> Option<Duration> {
    env::var("GRAPHSHOT_SWEEP_SECONDS").ok().map(|text| Duration::from_secs(text.parse().unwrap()))
}

/// The sanitizer loses track of the kernels in a graph's loops, so there the host steers them.
pub fn session_options(plan: &Plan) -> SessionOptions {
    let mut nodes = plan.variants().iter().flat_map(|variant| &variant.graph.nodes);
    match allowance().is_some() && nodes.any(|node| !node.work.bodies().is_empty()) {
        true => SessionOptions::new().plain_launches(),
        false => SessionOptions::new(),
    }
}

/// Lets every case run, or under the sanitizer those that start in time.
pub struct Sweep {
    deadline: Option<Instant>,
    admitted: AtomicUsize,
    cases: usize,
}

impl Sweep {
    pub fn of(cases: usize) -> Self {
        Self { deadline: allowance().map(|time| Instant::now() + time), admitted: 0.into(), cases }
    }

    pub fn admits_a_case(&self) -> bool {
        let is_in_time = self.deadline.is_none_or(|deadline| Instant::now() < deadline);
        self.admitted.fetch_add(is_in_time.into(), Ordering::Relaxed);
        is_in_time
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        println!("swept {} of {} cases", self.admitted.get_mut(), self.cases);
    }
}
