//! The report of the protocols and wait policies that a service's hints have selected.

use std::fmt;

use super::hints::{FunctionDescriptor, Protocol, Transport, Waiting};

/// The protocols and wait policies selected for one function on one transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The function's name.
    pub function: &'static str,
    /// The transport to the other rank.
    pub transport: Transport,
    /// Whether the function uses the bulk queue, which is served after the priority queue.
    pub is_bulk: bool,
    /// The protocol for the arguments.
    pub arguments: Protocol,
    /// The protocol for the result.
    pub result: Protocol,
    /// How this rank waits for the result.
    pub caller: Waiting,
    /// How this rank waits for the next request after it has handled a call of this function.
    pub server: Waiting,
}

impl Choice {
    pub(super) fn new(function: &FunctionDescriptor, transport: Transport, is_oversubscribed: bool) -> Self {
        Self {
            function: function.name,
            transport,
            is_bulk: function.is_bulk(),
            arguments: function.caller_hints.select_protocol(transport),
            result: function.server_hints.select_protocol(transport),
            caller: function.caller_hints.select_wait_policy(is_oversubscribed),
            server: function.server_hints.select_wait_policy(is_oversubscribed),
        }
    }
}

/// The [`Choice`] for each function and transport, from [`Client::plan`](super::Client::plan). It displays as a table.
#[derive(Clone, Debug)]
pub struct Plan(pub Vec<Choice>);

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const NAME_HEADING: &str = "function";
        let width = self.0.iter().map(|choice| choice.function.len()).fold(NAME_HEADING.len(), usize::max);
        write!(f, "{NAME_HEADING:width$}  transport     queue     arguments   result      caller         server")?;
        for &Choice { function, transport, is_bulk, arguments, result, caller, server } in &self.0 {
            let queue = if is_bulk { "bulk" } else { "priority" };
            // A derived `Debug` implementation ignores the width.
            let transport = format!("{transport:?}");
            let arguments = format!("{arguments:?}");
            let result = format!("{result:?}");
            let caller = format!("{caller:?}");
            write!(f, "\n{function:width$}  {transport:14}{queue:10}{arguments:12}{result:12}{caller:15}{server:?}")?;
        }
        Ok(())
    }
}
