//! GPU memory, streams and kernels, independent of the vendor.
//!
//! - `accelerator` is the trait that lists what farside needs of a GPU, and `cuda` implements it. The other files
//!   reach the driver only through that trait.
//! - `gpu_device` enumerates and opens the devices, and `kernel` caches the kernels of each.
//! - `allocation` owns device memory and pinned host memory.
//! - `stream` enqueues asynchronous operations, some of them as the built-in kernels of `kernel_arguments`.
//! - `queue` is a rank's own stream, with blocking transfers to and from the host.
//!
//! Safety rules:
//! - `live-driver-handles`: the driver is called only after enumeration has loaded its library, and with the device's
//!   context current if the call needs one. Every handle passed to it came from it and has not been freed.
//! - `gpu-memory-lifetime`: memory that enqueued work accesses stays allocated until its stream has been synchronised.

mod accelerator;
mod allocation;
mod cuda;
mod gpu_device;
mod kernel;
mod kernel_arguments;
mod queue;
mod stream;

pub use allocation::{DeviceAllocation, IpcHandle, PinnedBuffer};
pub use cuda::OPCODE_DEFINITIONS;
pub use gpu_device::{GpuDevice, GpuDeviceInfo};
pub use kernel::Kernel;
pub use kernel_arguments::{OPCODE_GET, OPCODE_PUT, WordKernelArguments};
pub use queue::{GpuQueue, StagingLane};
pub use stream::{GpuStream, UserStream};

/// The implementation of `Accelerator` that this build uses.
type Backend = cuda::CudaAccelerator;
