//! The procedural macros of farside. Use them through that crate.

mod allocate;
mod derive;
mod entry;
mod kernel;
mod service;

use proc_macro::TokenStream;

/// Converts an error into a `compile_error!` invocation.
fn finish_expansion(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion.unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Runs `fn main(rank: &Rank)` once on every rank, through `farside::start`.
///
/// The function returns `()`, or a `Result<(), E>` with any error type.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    finish_expansion(entry::expand_main(arguments.into(), item.into()))
}

/// Makes `fn name(rank: &Rank)` a test that runs on every rank: `#[farside::test(ranks = 4)]`.
///
/// The ranks are threads. If `FARSIDE_TRANSPORT` is set they are processes of the test's own binary,
/// with `FARSIDE_THREADS` ranks in each. `#[ignore]` and `#[should_panic]` work as usual.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    finish_expansion(entry::expand_test(arguments.into(), item.into()))
}

/// Makes a trait a service, which ranks serve with `Rank::serve` and call through a `Client<dyn Trait>`.
///
/// Each function takes `&self`. Its other arguments and its result are plain data or serde types, and an argument
/// may be a reference to one. A function that returns a `Result<T>`, with one parameter, passes its error to the
/// caller. An argument of the type `&Client<dyn Trait>` is not sent: it lets the handler make calls of its own.
///
/// Hints go in this attribute, and in `#[hint(..)]` on a function. A function's hints take precedence.
///
/// | Hint | Meaning |
/// |---|---|
/// | `goal = latency`, `throughput` or `cpu` | The metric to optimise |
/// | `payload = 128KiB` | The typical size of the arguments and of the result |
/// | `concurrency = 4` | The number of a rank's threads that call or handle the function concurrently |
/// | `caller(..)`, `server(..)` | Hints for one side only, which take precedence over those for both sides |
#[proc_macro_attribute]
pub fn service(arguments: TokenStream, item: TokenStream) -> TokenStream {
    finish_expansion(service::expand_attribute(arguments.into(), item.into()))
}

/// Allocates a zeroed `SharedArray`, through `SharedArray::new`. Collective.
///
/// | Call | Allocates |
/// |---|---|
/// | `shared!(rank, [u64; n])` | One balanced block on each rank |
/// | `shared!(rank, [u64; n], cyclic)` | Element `i` on rank `i % ranks` |
/// | `shared!(rank, [u64; n], cyclic(16))` | Blocks of 16 elements, assigned to the ranks round-robin |
/// | `shared!(rank, u64)` | One value on rank 0, as a `Scalar` |
/// | `shared!(rank, [u64; n], gpu)` | Any of these, in GPU memory |
#[proc_macro]
pub fn shared(input: TokenStream) -> TokenStream {
    finish_expansion(syn::parse(input).map(allocate::expand_allocation))
}

/// Lets shared memory hold a `#[repr(C)]` struct, and gives its elements an accessor for each field.
///
/// The fields must be `Shared` themselves, which excludes pointers and `bool`, and must leave no
/// padding. `cells.at(i).heat()` is then the `Element` of the field `heat`. A tuple struct's accessors
/// are `_0`, `_1` and so on. Where a field's name is also a method of `Element`, write
/// `(*cells.at(i)).owner()`.
#[proc_macro_derive(Shared)]
pub fn derive_shared(input: TokenStream) -> TokenStream {
    finish_expansion(syn::parse(input).and_then(derive::validate_struct).map(derive::expand_struct))
}

/// Compiles a stencil's closure so that it is vectorised, and so that a sweep knows which cells it reads.
///
/// It goes wherever a sweep takes a closure, and gives the same bits as that closure. The body is a subset of Rust:
/// `let`, arithmetic, `as`, `if`, `match`, `for`, closures, arrays, tuples, structs, constants, captured variables,
/// the methods of numbers, `assert!`, and calls of functions that have [`macro@kernel_fn`]. Anything else is a compile
/// error. `docs/kernels.md` describes the language.
#[proc_macro]
pub fn kernel(input: TokenStream) -> TokenStream {
    finish_expansion(kernel::expand_kernel(input.into()))
}

/// Lets a [`kernel!`] call a function, or every function of an `impl` block. Ordinary Rust can still call it.
///
/// The function's body is in the kernel language, and it has no `&mut` parameter. An associated function that mentions
/// neither `self` nor `Self` needs the attribute on its `impl` block.
#[proc_macro_attribute]
pub fn kernel_fn(arguments: TokenStream, item: TokenStream) -> TokenStream {
    kernel::expand_attribute(arguments.into(), item.into()).into()
}

/// Lets a [`kernel!`] capture a struct, or an enum without fields, or read one from a constant.
#[proc_macro_derive(KernelValue)]
pub fn derive_kernel_value(input: TokenStream) -> TokenStream {
    finish_expansion(syn::parse(input).and_then(kernel::expand_derive))
}
