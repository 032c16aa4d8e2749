//! Progress on standard error. It shows only on a terminal, and leaves nothing behind.

use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Shows what is being done while `work` runs. It must print nothing itself.
pub fn during<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let bar = ProgressBar::new_spinner().with_style(style("{spinner} {msg} {elapsed}"));
    let bar = bar.with_message(activity);
    if bar.is_hidden() {
        return work();
    }
    bar.enable_steady_tick(TICK);
    bar.tick();
    let show = |bar| SHOWN.lock().map(|mut shown| *shown = bar).ok();
    show(Some(bar.clone()));
    let result = work();
    show(None);
    bar.finish_and_clear();
    result
}

/// Turns the spinner into a bar of the kernels that have been compiled, or timed.
pub fn kernels_done(done: usize, total: usize) {
    if let Ok(shown) = SHOWN.lock()
        && let Some(bar) = &*shown
    {
        bar.set_style(style("{spinner} {msg} [{bar:30}] {pos}/{len} kernels {elapsed}"));
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.force_draw();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("it is well formed").progress_chars("=> ")
}
