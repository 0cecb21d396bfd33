//! Encodes and decodes the user's state in a checkpoint as MessagePack, and rejects a state that would not round-trip.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::store::errors::fail_invalid;
use crate::util::serde_check::inspect_value;

/// The type into which a program decodes its saved state.
#[derive(Clone, Copy, Debug)]
pub struct StateType {
    name: &'static str,
    check_decoding: fn(&[u8]) -> Result<()>,
}

impl StateType {
    pub fn new<S: DeserializeOwned>() -> Self {
        Self { name: type_name::<S>(), check_decoding: |encoded_state| decode_state::<S>(encoded_state).map(drop) }
    }
}

pub fn decode_state<S: DeserializeOwned>(encoded_state: &[u8]) -> Result<S> {
    rmp_serde::from_slice(encoded_state)
        .or_else(|error| fail_invalid(format_args!("its state cannot be decoded as {}: {error}", type_name::<S>())))
}

/// Encodes `state`, and checks that it can be loaded.
///
/// `S` may contain references, so the encoding cannot be decoded as an `S`. `loaded_type` is the type that the program
/// last tried to load, if any. If `S` equals it apart from those references, the encoding is decoded as `loaded_type`.
/// Otherwise only the known limitations of the format are checked.
pub fn encode_state<S: Serialize>(state: &S, loaded_type: Option<StateType>) -> Result<Vec<u8>> {
    let findings = inspect_value(state).map_err(Error::other)?;
    if findings.has_some_of_nil {
        return fail_invalid(
            "the state has a `Some(None)` or `Some(())`, which would load as `None`. Use an enum for it",
        );
    }
    let encoded_state = rmp_serde::to_vec_named(state).map_err(Error::other)?;
    if let Some(loaded_type) = loaded_type
        && loaded_type.name == type_name::<S>().replace('&', "")
    {
        if let Err(error) = (loaded_type.check_decoding)(&encoded_state) {
            return fail_invalid(format_args!("it could not be loaded: {error}"));
        }
    } else if findings.has_flattened_wide_integer {
        return fail_invalid("the state has a 128-bit integer in a struct with `flatten`, which serde cannot load");
    }
    Ok(encoded_state)
}
