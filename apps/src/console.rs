//! Console output that, unlike `println!`, does not panic if the stream is closed or full.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// Prints a line to standard output. A broken pipe, as when piping to `head`, is not an error.
pub fn print_result(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints a line to standard error. Write errors are ignored, because they must not abort a run.
pub fn print_message(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
