//! The client-side trait that `#[farside::service]` implements for a service.

use super::hints::FunctionDescriptor;
use super::mode::CallTarget;

/// Implemented by `dyn Trait`, for a trait with [`#[farside::service]`](macro@crate::service).
pub trait Service: 'static {
    /// The trait's functions, as calls to one rank in the [`Mode`](super::Mode) `M`.
    type Calls<'a, M>;

    #[doc(hidden)]
    const NAME: &str;
    /// The signatures and hints of the functions as text, which the ranks compare when they start the service.
    #[doc(hidden)]
    const SIGNATURE: &str;
    #[doc(hidden)]
    const FUNCTIONS: &[FunctionDescriptor];

    #[doc(hidden)]
    fn create_stub<M>(target: CallTarget<'_, M>) -> Self::Calls<'_, M>;
}
