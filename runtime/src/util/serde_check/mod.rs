//! Finds the serde values that postcard or MessagePack would silently change.
//!
//! `inspector` examines a value before it is serialized, and `field_counter` checks its deserialization.

mod field_counter;
mod inspector;

pub use field_counter::deserialize_counting_fields;
pub use inspector::inspect_value;
