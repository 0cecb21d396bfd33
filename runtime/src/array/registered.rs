//! `Registered`: a segment whose parts are existing buffers of the user's, like a window from `MPI_Win_create`.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::element::Shared;
use super::segment::Segment;
use crate::collective::{call, get_element_type};
use crate::error::Error;
use crate::memory::Device;
use crate::rank::Rank;
use crate::segment::{TransferBuffer, UserBuffer};

pub(crate) trait OwnedBuffer<T>: Send + Sync + 'static {
    /// Returns the elements, whose address must not change when `self` moves.
    fn as_raw_buffer(&mut self) -> TransferBuffer<'_, T>;
}

/// A buffer that can become a [`Registered`] segment: a `Vec<T>` or a `CudaSlice<T>`.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Registrable<T>: OwnedBuffer<T> {}
impl<T, B: OwnedBuffer<T>> Registrable<T> for B {}

impl<T: Shared> OwnedBuffer<T> for Vec<T> {
    fn as_raw_buffer(&mut self) -> TransferBuffer<'_, T> {
        TransferBuffer::from_mut_slice(self)
    }
}

/// A [`Segment`] whose parts are existing buffers of the ranks. Nothing is copied.
///
/// Other processes cannot map a `Vec`, or a `CudaSlice` from CUDA's memory pool, so the owner's progress thread or NIC
/// serves their accesses. That is slower than memory that farside allocates.
///
/// ```
/// use farside::Registered;
///
/// farside::run(2, |rank| {
///     let counts = Registered::new(rank, vec![10_u32; 3])?;
///     counts.at(1 - rank.id(), 2).fetch_add(5);
///     assert_eq!(counts.into_inner(rank), [10, 10, 15]);
///     Ok(())
/// })
/// .unwrap();
/// ```
pub struct Registered<T, B> {
    segment: Segment<T>,
    pub(crate) buffer: Arc<B>,
}

/// The error of a failed registration, with the buffer. `?` converts it to the [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct RegistrationError<B> {
    /// The cause, which is the same on every rank.
    pub error: Error,
    /// The buffer, unchanged.
    pub buffer: B,
}

impl<B> From<RegistrationError<B>> for Error {
    fn from(failure: RegistrationError<B>) -> Self {
        failure.error
    }
}

impl<B> fmt::Debug for RegistrationError<B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.error.fmt(f)
    }
}

/// Takes the buffer back, once no segment refers to it.
fn unwrap_buffer<B>(buffer: Arc<B>) -> B {
    Arc::into_inner(buffer).expect("the segment has been freed")
}

impl<T: Shared, B: Registrable<T>> Registered<T, B> {
    /// Registers `buffer` as this rank's part, after synchronizing its stream if it has one. Collective, though the
    /// lengths may differ.
    ///
    /// # Errors
    ///
    /// The same on every rank, if a buffer is not on its rank's GPU, or a forced transport cannot use it.
    #[track_caller]
    pub fn new(rank: &Rank, mut buffer: B) -> Result<Self, RegistrationError<B>> {
        let (address, element_count, stream) = match buffer.as_raw_buffer() {
            TransferBuffer::Host(host) => (host.as_mut_ptr(), host.len(), None),
            TransferBuffer::Device(buffer) => (buffer.get_address(), buffer.len(), Some(buffer.get_stream())),
            TransferBuffer::Shared(_) => unreachable!("a registrable buffer is not a shared slice"),
        };
        let device = if stream.is_some() { Device::Gpu } else { Device::Host };
        let gpu = stream.map(|stream| stream.synchronize_and_get_device()).transpose();
        let buffer = Arc::new(buffer);

        let call = call!("registration of a buffer of {} in {}", get_element_type::<T>(), device);
        let registration = rank.propagate_error(call, gpu).and_then(|gpu| {
            let user_buffer = UserBuffer { keep_alive: buffer.clone(), address, element_count, device: gpu };
            rank.register_user_buffer(call, user_buffer)
        });
        let window = match registration {
            Ok(window) => window,
            Err(error) => return Err(RegistrationError { error, buffer: unwrap_buffer(buffer) }),
        };
        // The segment now holds the buffer, so a later error cannot return it and aborts the job instead.
        let segment = rank.job.unwrap_or_abort(rank.id_in_job(), Segment::with_race_detection(rank, call, window));
        Ok(Self { segment, buffer })
    }

    /// See [`Segment::local`]. Collective.
    #[track_caller]
    pub fn local<R>(&mut self, rank: &Rank, body: impl FnOnce(&mut [T]) -> R) -> R {
        self.segment.local(rank, body)
    }

    /// Completes every rank's writes, and returns the buffer. Collective.
    ///
    /// # Panics
    ///
    /// Inside `on_stream`.
    #[track_caller]
    pub fn into_inner(self, rank: &Rank) -> B {
        rank.free_window(call!("return of a registered buffer"), self.segment.window.into_window());
        unwrap_buffer(self.buffer)
    }
}

impl<T, B> Deref for Registered<T, B> {
    type Target = Segment<T>;

    fn deref(&self) -> &Segment<T> {
        &self.segment
    }
}

impl<T, B> fmt::Debug for Registered<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "registered {:?}", self.segment)
    }
}
