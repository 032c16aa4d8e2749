//! Independent jobs on all the host's cores.

use std::sync::Mutex;
use std::thread;

use crate::Error;

/// Does the jobs from 0 to `count`, and fails with the error of the first that fails.
pub fn each(count: usize, job: &(dyn Fn(usize) -> Result<(), Error> + Sync)) -> Result<(), Error> {
    // The jobs that are left, and the first failure.
    let progress = Mutex::new((0..count, None::<(usize, Error)>));
    let lock = || progress.lock().expect("nothing panics under this lock");
    let next = || lock().0.next();
    let work = || {
        while let Some(number) = next() {
            if let Err(error) = job(number) {
                let (left, failure) = &mut *lock();
                *left = 0..0;
                if failure.as_ref().is_none_or(|other| number < other.0) {
                    *failure = Some((number, error));
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..count.min(thread::available_parallelism().map_or(1, usize::from)) {
            // If no thread can be started, this one does more.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    lock().1.take().map_or(Ok(()), |failure| Err(failure.1))
}
