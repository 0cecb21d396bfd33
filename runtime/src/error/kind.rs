//! The categories of errors that a program can distinguish.

/// The category of an [`Error`](crate::Error), for programs that handle some errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An allocation exceeds the available memory. Nothing was allocated, and the job can continue.
    OutOfMemory,
    /// CUDA is not available, or a CUDA call failed.
    Gpu,
    /// An argument or a setting is invalid.
    Invalid,
    /// A system call failed.
    System,
    /// Ranks made different collective calls.
    Mismatch,
    /// A rank panicked.
    Panic,
    /// An error that the program itself reported.
    Other,
    /// `--check` found a data race.
    Race,
}

impl ErrorKind {
    /// All kinds, indexed by discriminant.
    pub(super) const ALL: [Self; 8] = [
        Self::OutOfMemory,
        Self::Gpu,
        Self::Invalid,
        Self::System,
        Self::Mismatch,
        Self::Panic,
        Self::Other,
        Self::Race,
    ];
}
