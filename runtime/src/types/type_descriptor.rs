//! The layout of a shared type at run time, from which its CUDA declaration and its NumPy dtype are generated.
//!
//! A shared type is one that implements `Shared`, and so can be the element of a distributed array.

use std::any::type_name;

use super::plain::NumberClass;

/// This is public only because `#[derive(Shared)]` generates code that uses it.
#[doc(hidden)]
pub enum TypeDescriptor {
    Number {
        /// `None` if other languages treat the value as opaque bytes.
        class: Option<NumberClass>,
        size_bytes: usize,
        cuda_name: &'static str,
    },
    /// The element type and the length.
    Array(Box<TypeDescriptor>, usize),
    Struct {
        name: &'static str,
        size_bytes: usize,
        alignment: usize,
        /// The name and type of each field.
        fields: Vec<(&'static str, TypeDescriptor)>,
    },
}

impl TypeDescriptor {
    /// Describes the struct `T`, which consists of `fields`.
    pub fn from_struct_fields<T>(fields: Vec<(&'static str, Self)>) -> Self {
        Self::Struct { name: type_name::<T>(), size_bytes: size_of::<T>(), alignment: align_of::<T>(), fields }
    }
}
