//! The operands of a transfer: the public `Source` and `Destination` traits, which convert a value to a
//! `TransferBuffer`.

use ndarray::{ArrayView1, ArrayViewMut1};

use super::element::Shared;
use crate::rma::HostBuffer;
use crate::segment::TransferBuffer;

// These traits are private, so a public bound does not expose their methods and the raw pointers in a `TransferBuffer`.
#[diagnostic::on_unimplemented(
    message = "a put of `{T}` cannot read from `{Self}`",
    note = "borrow a vector or an array, as in `put(&values)`"
)]
pub(crate) trait SourceBuffer<T> {
    fn as_buffer(&self) -> TransferBuffer<'_, T>;
}

#[diagnostic::on_unimplemented(
    message = "values of `{T}` cannot be written to `{Self}`",
    note = "borrow a vector or an array mutably, as in `get_into(&mut values)`"
)]
pub(crate) trait DestinationBuffer<T> {
    fn as_buffer_mut(&mut self) -> TransferBuffer<'_, T>;
}

/// The source of a put: a `&[T]`, `&[T; N]` or `&Vec<T>`, a strided [`ArrayView1`], a [`Slice`](crate::Slice),
/// or a `&CudaSlice<T>` or `&CudaView<T>`, whose stream is synchronized first.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Source<T>: SourceBuffer<T> {}
impl<T, S: SourceBuffer<T>> Source<T> for S {}

/// The destination of a get or a collective: a `&mut [T]`, `&mut [T; N]` or `&mut Vec<T>`, a strided
/// [`ArrayViewMut1`], a [`Slice`](crate::Slice), or a `&mut CudaSlice<T>` or `&mut CudaViewMut<T>`, whose stream is
/// synchronized first.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Destination<T>: DestinationBuffer<T> {}
impl<T, D: DestinationBuffer<T>> Destination<T> for D {}

/// Implements `$trait` for each `$type`, with a `$method` that returns `$buffer`. The brackets before a type hold its
/// generic parameters other than `T`.
macro_rules! impl_buffer_trait {
    ($trait:ident, $method:ident, $self:ident: $receiver:ty => $buffer:expr; $([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Shared, $($generics)*> $trait<T> for $type {
            #[inline]
            fn $method($self: $receiver) -> TransferBuffer<'_, T> {
                $buffer
            }
        }
    )*};
}
pub(crate) use impl_buffer_trait;

impl_buffer_trait!(SourceBuffer, as_buffer, self: &Self => TransferBuffer::from_slice(&self[..]);
    [] &[T], [] &Vec<T>, [const N: usize] &[T; N], [] &mut [T], [] &mut Vec<T>, [const N: usize] &mut [T; N]);
impl_buffer_trait!(SourceBuffer, as_buffer, self: &Self => TransferBuffer::Host(HostBuffer::from_view(self));
    [] ArrayView1<'_, T>);

impl_buffer_trait!(DestinationBuffer, as_buffer_mut, self: &mut Self => TransferBuffer::from_mut_slice(&mut self[..]);
    [] &mut [T], [] &mut Vec<T>, [const N: usize] &mut [T; N]);
impl_buffer_trait!(DestinationBuffer, as_buffer_mut,
    self: &mut Self => TransferBuffer::Host(HostBuffer::from_mut_view(self));
    [] ArrayViewMut1<'_, T>);
