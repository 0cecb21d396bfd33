//! Maps a user's cudarc contexts and streams to farside's devices and streams. Both sides must use the device's primary
//! context, so that an address means the same to each.

use cudarc::driver::{CudaContext, CudaStream};

use super::driver::StreamHandle;
use crate::device::gpu_device::GpuDevice;
use crate::device::stream::{GpuStream, UserStream};
use crate::error::{ErrorKind, Result};

impl GpuDevice {
    /// Returns the device whose primary context is `context`.
    pub fn from_cuda_context(context: &CudaContext) -> Result<&'static Self> {
        let device = Self::from_ordinal(context.ordinal())?;
        if !device.has_primary_context(context) {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "the CUDA context is not the primary context of GPU {}. Create it with `CudaContext::new`",
                device.ordinal
            )));
        }
        Ok(device)
    }

    fn has_primary_context(&self, context: &CudaContext) -> bool {
        self.backend.context == context.cu_ctx()
    }
}

impl GpuStream {
    /// Returns `None` unless `stream` belongs to the primary context of `device`. `stream` must outlive the result
    /// (rule `live-driver-handles`).
    pub unsafe fn from_cuda_stream(device: &'static GpuDevice, stream: &CudaStream) -> Option<Self> {
        if !device.has_primary_context(stream.context()) {
            return None;
        }
        Some(Self { device, handle: StreamHandle(stream.cu_stream()) })
    }
}

impl UserStream for CudaStream {
    fn synchronize_and_get_device(&self) -> Result<&'static GpuDevice> {
        let device = GpuDevice::from_cuda_context(self.context())?;
        self.synchronize()?;
        Ok(device)
    }
}
