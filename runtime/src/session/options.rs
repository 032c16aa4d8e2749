//! What is fixed when a session's graph is built.

use super::find;
use crate::format::{Space, Variant};
use crate::{Engine, Error, Event, cuda};

/// The choices for [`Engine::session_with`]. Where a method takes a name, it is an input's or an
/// output's.
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    copies: Vec<String>,
    waits: Vec<(String, Event)>,
    signals: Vec<(String, Event)>,
    pub(super) launching: Launching,
    pub(super) check_finite: bool,
    pub(crate) plain_edges: bool,
    pub(super) separate_buffers: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Launching {
    #[default]
    Graph,
    DeviceGraph,
    Plain,
}

impl SessionOptions {
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes its transfer from or to the host a node of the graph, so that it overlaps the kernels
    /// that do not need it. Such an input is sent again on each launch.
    pub fn copy_in_graph(mut self, name: &str) -> Self {
        self.copies.push(name.into());
        self
    }

    /// Whatever reads this input, or writes this output, first waits for the event. The rest of the
    /// graph does not.
    pub fn wait_before(mut self, name: &str, event: &Event) -> Self {
        self.waits.push((name.into(), event.clone()));
        self
    }

    /// Signals the event once this output is written, or this input is no longer needed, which may be
    /// long before the graph ends.
    pub fn signal_after(mut self, name: &str, event: &Event) -> Self {
        self.signals.push((name.into(), event.clone()));
        self
    }

    /// Refuses NaN and infinity in the inputs that are set from the host, as
    /// [`BadData`](crate::ErrorKind::BadData). Inputs that are bound or filled in place go unchecked.
    pub fn check_finite(mut self) -> Self {
        self.check_finite = true;
        self
    }

    /// Lets a kernel launch the graph, through [`Session::raw_graph`](crate::Session::raw_graph).
    /// CUDA allows no events in such a graph.
    pub fn device_launch(mut self) -> Self {
        self.launching = Launching::DeviceGraph;
        self
    }

    /// Launches the kernels one by one, with no graph, for debugging and comparison. The host then
    /// steers loops and branches, so a launch waits for each of their tests.
    pub fn plain_launches(mut self) -> Self {
        self.launching = Launching::Plain;
        self
    }

    /// Gives each buffer an allocation, so that compute-sanitizer sees an overrun. Buffers that the
    /// plan lets share bytes share an allocation.
    #[doc(hidden)]
    pub fn separate_buffers(mut self, are_separate: bool) -> Self {
        self.separate_buffers = are_separate;
        self
    }

    pub(super) fn wiring(&self, engine: &Engine) -> Result<Wiring<cuda::Event>, Error> {
        let mut events = self.waits.iter().chain(&self.signals).peekable();
        if self.launching == Launching::DeviceGraph && events.peek().is_some() {
            return Err(Error::bad_call("a graph that a kernel launches can hold no events"));
        }
        if let Some((name, _)) =
            events.find(|(_, event)| event.0.context() != engine.device().context)
        {
            return Err(Error::bad_call(format!("the event for `{name}` is another device's")));
        }
        let variant = engine.member(0);
        let attach = |list: &[(String, Event)]| {
            let each = list.iter().map(|(name, event)| Ok((port(variant, name)?, event.0.clone())));
            each.collect::<Result<_, Error>>()
        };
        let mut copies: Vec<_> =
            self.copies.iter().map(|name| port(variant, name)).collect::<Result<_, _>>()?;
        if let Some(&input) = variant.scalars.iter().find(|&&i| copies.contains(&Space::Input(i))) {
            let name = &variant.inputs[input].name;
            return Err(Error::bad_call(format!("`{name}` is a scalar, which needs no copy")));
        }
        copies.sort();
        copies.dedup();
        Ok(Wiring { copies, waits: attach(&self.waits)?, signals: attach(&self.signals)? })
    }
}

/// The options, with ports in place of names.
pub(super) struct Wiring<E> {
    pub copies: Vec<Space>,
    pub waits: Vec<(Space, E)>,
    pub signals: Vec<(Space, E)>,
}

/// The input of that name, or else the output.
pub(super) fn port(variant: &Variant, name: &str) -> Result<Space, Error> {
    find(variant.given_inputs(), "input", name).map(Space::Input).or_else(|no_input| {
        let output = find(variant.taken_outputs(), "output", name).map(Space::Output);
        output.map_err(|no_output| no_output.within(&no_input.to_string()))
    })
}
