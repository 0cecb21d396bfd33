//! Encodes and decodes the header of a checkpoint file. `docs/files.md` defines the format.
//!
//! The header is a line with the format version, the length of the body, the body, and a CRC-32 of all of those. The
//! body is the index followed by the user's state, both in MessagePack.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::store::errors::fail_invalid;

const MAGIC_PREFIX: &str = "farside checkpoint, format ";
const LATEST_FORMAT_VERSION: u32 = 2;
/// An upper bound on the size of the version line and the body's length together.
const MAX_PREAMBLE_BYTES: usize = 64;
const BODY_LENGTH_BYTES: usize = size_of::<u32>();
const MAX_BODY_BYTES: usize = 16 << 20;
pub const CHECKSUM_BYTES: usize = size_of::<u32>();

/// The table of contents of a checkpoint. The names and the order of the fields are part of the file format.
#[derive(Serialize, Deserialize)]
pub struct CheckpointIndex {
    /// The user's description of the parameters that must be equal for a run to resume.
    pub problem: String,
    pub step: usize,
    /// The names of the arrays, in file order.
    pub arrays: Vec<String>,
    /// This is empty in format 1. The boundaries' values follow all the arrays, in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boundaries: Vec<BoundaryEntry>,
}

/// Describes the cells beyond the fixed (non-periodic) edges of the grid named `array`, to a `depth` along each axis.
///
/// The names and the order of the fields are part of the file format.
#[derive(Serialize, Deserialize)]
pub struct BoundaryEntry {
    pub array: String,
    pub depth: Vec<usize>,
}

pub struct CheckpointHeader {
    pub index: CheckpointIndex,
    pub encoded_state: Vec<u8>,
    /// The size of the encoded header, which is also the offset of the first array.
    pub size_bytes: usize,
}

pub fn fail_corrupt<T>(cause: impl Display) -> Result<T> {
    fail_invalid(format_args!("it is damaged: {cause}"))
}

/// Uses the oldest format that can represent `index`, so that older releases can read the file if possible.
pub fn encode_header(index: &CheckpointIndex, encoded_state: &[u8]) -> Result<Vec<u8>> {
    let mut body = rmp_serde::to_vec_named(index).map_err(Error::other)?;
    body.extend_from_slice(encoded_state);
    if body.len() > MAX_BODY_BYTES {
        return fail_invalid(format_args!(
            "the encoded state has {} bytes, and the limit is 16 MiB. Store large data in an array",
            body.len()
        ));
    }
    // Format 2 added `boundaries`.
    let version = if index.boundaries.is_empty() { 1 } else { 2 };
    let mut header = format!("{MAGIC_PREFIX}{version}\n").into_bytes();
    header.extend((body.len() as u32).to_le_bytes());
    header.extend_from_slice(&body);
    header.extend(crc32fast::hash(&header).to_le_bytes());
    Ok(header)
}

fn check_format_version(version_line: &[u8]) -> Result<()> {
    match String::from_utf8_lossy(version_line).strip_prefix(MAGIC_PREFIX).map(str::parse::<u32>) {
        Some(Ok(1..=LATEST_FORMAT_VERSION)) => Ok(()),
        Some(Ok(version @ 1..)) => fail_invalid(format_args!(
            "it has format {version}, and this farside reads up to {LATEST_FORMAT_VERSION}. Upgrade farside"
        )),
        _ => fail_invalid("it is damaged, or not a farside checkpoint. Move it, or use another directory"),
    }
}

/// `read_prefix(byte_count)` returns the file's first `byte_count` bytes, or all of a shorter file.
pub fn decode_header(mut read_prefix: impl FnMut(usize) -> Result<Vec<u8>>) -> Result<CheckpointHeader> {
    let preamble = read_prefix(MAX_PREAMBLE_BYTES)?;
    let version_line = preamble.split(|&byte| byte == b'\n').next().unwrap_or_default();
    check_format_version(version_line)?;

    // A missing or excessive length fails the checksum test below.
    let length_offset = version_line.len() + 1;
    let body_bytes = match preamble.get(length_offset..).and_then(<[u8]>::first_chunk) {
        Some(&encoded_length) => MAX_BODY_BYTES.min(u32::from_le_bytes(encoded_length) as usize),
        None => 0,
    };
    let body_start = length_offset + BODY_LENGTH_BYTES;
    let body_end = body_start + body_bytes;
    let header = read_prefix(body_end + CHECKSUM_BYTES)?;
    if header.len() < body_end || header[body_end..] != crc32fast::hash(&header[..body_end]).to_le_bytes() {
        return fail_corrupt("its index does not match its checksum");
    }
    let mut unread_body = &header[body_start..body_end];
    let index = rmp_serde::from_read(&mut unread_body).or_else(fail_corrupt)?;
    Ok(CheckpointHeader { index, encoded_state: unread_body.into(), size_bytes: header.len() })
}
