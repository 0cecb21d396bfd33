//! Describes a collective call and its arguments, so that the ranks can check that they all make the same one.

use std::any::{TypeId, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use crate::util::call_context::{self, SourceLocation};

/// A collective and its arguments. Ranks compare the digests, and exchange the descriptions only if those differ.
#[derive(Clone, Copy)]
pub struct CollectiveCall<'a> {
    /// A hash of the format string and the arguments.
    pub digest: u64,
    /// The description, with `{}` in place of each argument.
    pub format_string: &'static str,
    /// Formats the description with the arguments.
    pub describe: &'a dyn Fn() -> String,
    pub location: SourceLocation,
}

impl fmt::Display for CollectiveCall<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {}", (self.describe)(), call_context::format_location(Some(self.location)))
    }
}

/// Creates a `CollectiveCall`, with the syntax of `format!`. Every argument must be equal on all ranks.
macro_rules! call {
    ($format_string:literal $(, $argument:expr)* $(,)?) => {
        $crate::collective::CollectiveCall {
            digest: std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, ($format_string, $(&$argument,)*)),
            describe: &|| format!($format_string $(, $argument)*),
            location: std::panic::Location::caller(),
            format_string: $format_string,
        }
    };
}
pub(crate) use call;

/// An element type as an argument of `call!`. Ranks compare its `TypeId`, because two types can have the same name.
#[derive(Clone, Copy)]
pub struct ElementType<T>(PhantomData<T>);

#[inline(always)]
pub fn get_element_type<T: 'static>() -> ElementType<T> {
    ElementType(PhantomData)
}

impl<T: 'static> Hash for ElementType<T> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        TypeId::of::<T>().hash(hasher);
    }
}

impl<T> fmt::Display for ElementType<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = type_name::<T>();
        write!(formatter, "{name}")?;
        // A type with a path is not a primitive, so its name does not show its layout.
        if name.contains("::") {
            write!(formatter, " (size {}, alignment {})", size_of::<T>(), align_of::<T>())?;
        }
        Ok(())
    }
}

/// A reduction operator as an argument of `call!`. All closures get one name, because equivalent closures can have
/// different type names.
pub fn get_operator_name<Operator>(_operator: &Operator) -> &'static str {
    let name = type_name::<Operator>();
    if name.contains("{{closure}}") { "a closure" } else { name }
}
