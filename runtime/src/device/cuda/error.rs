//! Converts the CUDA driver's errors to farside's.

use std::fmt::Display;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

use crate::error::{Error, ErrorKind, Result};

pub(super) trait CudaResultExt<T> {
    /// Converts an error, with the message "cannot `operation`" followed by the driver's description.
    fn with_operation(self, operation: impl Display) -> Result<T>;
}

impl<T> CudaResultExt<T> for Result<T, DriverError> {
    fn with_operation(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| convert_driver_error(error, operation))
    }
}

impl CudaResultExt<()> for CUresult {
    fn with_operation(self, operation: impl Display) -> Result<()> {
        self.result().with_operation(operation)
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        convert_driver_error(error, "complete a CUDA call")
    }
}

fn convert_driver_error(error: DriverError, operation: impl Display) -> Error {
    let code = error.0;
    let kind = if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Gpu };
    let description = error.error_string().unwrap_or_default().to_string_lossy();
    kind.with_message(format_args!("cannot {operation}: {description} ({code:?})"))
}
