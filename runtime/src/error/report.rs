//! Formats sizes for messages, and prints warnings and diagnostics.

use std::fmt::{self, Display};
use std::io::{self, Write};

/// A byte count that is displayed exactly and, from 1 MiB up, also rounded: `3145728 bytes (3.0 MiB)`.
pub(crate) struct ByteSize(pub u128);

impl Display for ByteSize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [(&str, u128); 3] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20)];
        let byte_count = self.0;
        write!(formatter, "{byte_count} bytes")?;
        if let Some((unit, unit_bytes)) = UNITS.into_iter().find(|&(_, unit_bytes)| byte_count >= unit_bytes) {
            write!(formatter, " ({:.1} {unit})", byte_count as f64 / unit_bytes as f64)?;
        }
        Ok(())
    }
}

/// Logs `message` through `tracing`, or prints it to standard error if no subscriber accepts warnings.
pub(crate) fn log_warning(message: fmt::Arguments) {
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{message}");
    } else {
        print_diagnostic(message);
    }
}

/// Prints `message` to standard error in a single write, so that it is not interleaved with other ranks' output.
pub(crate) fn print_diagnostic(message: impl Display) {
    let _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}
