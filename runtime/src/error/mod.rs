//! The library's error type. It consists of a kind and a message, so that ranks can send it to each other.
//!
//! `kind` lists the categories, and `report` prints diagnostics. Creating an error also stores it in `records` as the
//! thread's latest. If other threads then wait forever for the thread that failed, the deadlock detector reports that
//! error as the cause.

mod kind;
pub(crate) mod records;
mod report;

use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

pub use kind::ErrorKind;
pub(crate) use report::{ByteSize, log_warning, print_diagnostic};

/// The result of a farside call, or of the closure that the program runs on each rank.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from farside, or the failure that ended a job.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    rank: Option<usize>,
    message: Arc<str>,
}

impl ErrorKind {
    /// Creates an error of this kind, and records it as the calling thread's latest error.
    pub(crate) fn with_message(self, message: impl Display) -> Error {
        let message = Arc::<str>::from(message.to_string());
        records::record_error(self, message.clone());
        Error { kind: self, rank: None, message }
    }
}

impl Error {
    /// Wraps the program's own error or message. Local.
    pub fn other(message: impl Display) -> Self {
        ErrorKind::Other.with_message(message)
    }

    /// Returns the error's category. Local.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the rank that failed first, if this error ended a job. Local.
    pub fn rank(&self) -> Option<usize> {
        self.rank
    }

    /// Reconstructs an error from the `ErrorKind` discriminant and the UTF-8 `message` that another rank has sent.
    pub(crate) fn from_wire(kind_discriminant: usize, message: &[u8]) -> Self {
        ErrorKind::ALL[kind_discriminant].with_message(String::from_utf8_lossy(message))
    }

    /// Attributes the error to `rank`, and prefixes the message accordingly. `verb` is, for example, "failed".
    pub(crate) fn with_failed_rank(self, rank: usize, verb: &str) -> Self {
        Self { rank: Some(rank), message: format!("rank {rank} {verb}: {self}").into(), ..self }
    }
}

// `unwrap` prints this, so it shows the message instead of the fields.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        ErrorKind::System.with_message(error)
    }
}

/// Lets `?` convert the errors that are common in small programs to `ErrorKind::Other`.
macro_rules! impl_from_other_errors {
    ($($type:ty),*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                Self::other(error)
            }
        }
    )*};
}
impl_from_other_errors!(
    &str,
    String,
    std::num::ParseIntError,
    std::num::ParseFloatError,
    std::env::VarError,
    ndarray::ShapeError
);

impl From<Box<dyn std::error::Error>> for Error {
    fn from(error: Box<dyn std::error::Error>) -> Self {
        match error.downcast::<Self>() {
            Ok(farside_error) => *farside_error,
            Err(other_error) => {
                let source_chain = std::iter::successors(Some(&*other_error), |error| error.source());
                let messages: Vec<_> = source_chain.map(ToString::to_string).collect();
                Self::other(messages.join(": "))
            }
        }
    }
}

/// Converts the failure of a system call to an error with the message `cannot {action}: {cause}`.
pub(crate) trait ErrorContext<T> {
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> ErrorContext<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let kind = match cause.kind() {
                // Shared memory is a memfd, for which `ENOSPC` means that memory is exhausted.
                io::ErrorKind::OutOfMemory | io::ErrorKind::StorageFull => ErrorKind::OutOfMemory,
                _ => ErrorKind::System,
            };
            kind.with_message(format_args!("cannot {action}: {cause}"))
        })
    }
}
