//! Makes cudarc's GPU buffers usable as operands of a transfer, and as registered segments, which are a user's own
//! buffers that other ranks can access.

use cudarc::driver::{CudaSlice, CudaView, CudaViewMut, DevicePtr, DevicePtrMut};

use crate::array::{DestinationBuffer, OwnedBuffer, Registered, Shared, SourceBuffer, impl_buffer_trait};
use crate::rma::DeviceBuffer;
use crate::segment::TransferBuffer;

impl_buffer_trait!(SourceBuffer, as_buffer, self: &Self => borrow_device_buffer(*self);
    [] &CudaSlice<T>, [] &CudaView<'_, T>);
impl_buffer_trait!(DestinationBuffer, as_buffer_mut, self: &mut Self => borrow_device_buffer_mut(&mut **self);
    [] &mut CudaSlice<T>, [] &mut CudaViewMut<'_, T>);

impl<T: Shared> OwnedBuffer<T> for CudaSlice<T> {
    fn as_raw_buffer(&mut self) -> TransferBuffer<'_, T> {
        borrow_device_buffer_mut(self)
    }
}

impl<T> Registered<T, CudaSlice<T>> {
    /// Returns the buffer, for use in your own kernels. Local.
    pub fn buffer(&self) -> &CudaSlice<T> {
        &self.buffer
    }
}

fn borrow_device_buffer<T>(buffer: &impl DevicePtr<T>) -> TransferBuffer<'_, T> {
    let stream = buffer.stream();
    let base = buffer.device_ptr(stream).0 as *mut T;
    // SAFETY: `gpu-memory-lifetime`; the result borrows `buffer`.
    TransferBuffer::Device(unsafe { DeviceBuffer::from_raw_parts(base, buffer.len(), &**stream) })
}

fn borrow_device_buffer_mut<T>(buffer: &mut impl DevicePtrMut<T>) -> TransferBuffer<'_, T> {
    let stream = buffer.stream().clone();
    let base = buffer.device_ptr_mut(&stream).0 as *mut T;
    // SAFETY: `gpu-memory-lifetime`; the result borrows `buffer` mutably.
    TransferBuffer::Device(unsafe { DeviceBuffer::from_raw_parts(base, buffer.len(), &**buffer.stream()) })
}
