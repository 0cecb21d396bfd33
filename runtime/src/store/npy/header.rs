//! Preprocesses `.npy` headers for the parser in `ndarray-npy`, which rejects some headers that NumPy accepts.
//!
//! A header is a preamble followed by the text of a Python dictionary. The preamble has a magic string, a major and a
//! minor version, and the length of the text: a `u16` in version 1, and a `u32` in versions 2 and 3.

const NPY_MAGIC: &[u8] = b"\x93NUMPY";
/// 6 bytes of magic string, 2 of version and 2 of length.
const VERSION_1_PREAMBLE_BYTES: usize = 10;
/// The preamble of versions 2 and 3, whose length field has 4 bytes.
pub const MAX_PREAMBLE_BYTES: usize = 12;
/// Limits the sum of `2^depth` over the bytes of a header, because the parser's time for a byte doubles with each
/// enclosing bracket. The limit allows, for example, 512 KiB at depth 3, where the fields of a flat struct are.
const MAX_PARSING_COST: u64 = 1 << 22;

/// Returns the size in bytes of the header that starts with `preamble`, which has up to `MAX_PREAMBLE_BYTES`. Returns
/// `None` if `preamble` is too short, or lacks the first byte of `NPY_MAGIC`. The parser checks the other bytes.
pub fn parse_header_size(preamble: &[u8]) -> Option<usize> {
    match *preamble {
        [0x93, _, _, _, _, _, 1, _, b0, b1, ..] => {
            Some(VERSION_1_PREAMBLE_BYTES + usize::from(u16::from_le_bytes([b0, b1])))
        }
        [0x93, _, _, _, _, _, _, _, b0, b1, b2, b3] => {
            Some(MAX_PREAMBLE_BYTES + u32::from_le_bytes([b0, b1, b2, b3]) as usize)
        }
        _ => None,
    }
}

/// Returns the major version and the text of `header`, or `None` unless it is exactly one header of a known version.
fn split_header(header: &[u8]) -> Option<(u8, &[u8])> {
    let (version, declared_length, text) = match *header.strip_prefix(NPY_MAGIC)? {
        [1, 0, b0, b1, ref text @ ..] => (1, usize::from(u16::from_le_bytes([b0, b1])), text),
        [version @ (2 | 3), 0, b0, b1, b2, b3, ref text @ ..] => {
            (version, u32::from_le_bytes([b0, b1, b2, b3]) as usize, text)
        }
        _ => return None,
    };
    (text.len() == declared_length).then_some((version, text))
}

/// Rewrites `header` as a version 3 header that the parser accepts, or returns `None` if its text exceeds
/// `MAX_PARSING_COST`.
///
/// This decodes the Latin-1 text of versions 1 and 2, removes Python 2's `L` after integers and `u` before strings, and
/// ends the text with a line feed. An incomplete or invalid header is returned unchanged, for the parser to reject.
pub fn normalize_header(header: &[u8]) -> Option<Vec<u8>> {
    let Some((version, text)) = split_header(header) else { return Some(header.into()) };
    let is_latin_1 = version < 3;
    let text = text.trim_ascii();
    let mut normalized_text = Vec::new();
    let mut parsing_cost = 0_u64;
    let mut bracket_depth = 0_u32;
    let mut open_quote = None;
    let mut is_escaped = false;
    for (index, &byte) in text.iter().enumerate() {
        match (open_quote, byte) {
            (None, b'L') if normalized_text.last().is_some_and(u8::is_ascii_digit) => continue,
            (None, b'u') if matches!(text.get(index + 1), Some(b'"' | b'\'')) => continue,
            (None, b'(' | b'[' | b'{') => bracket_depth += 1,
            (None, b')' | b']' | b'}') => bracket_depth = bracket_depth.saturating_sub(1),
            (None, b'"' | b'\'') => open_quote = Some(byte),
            (Some(quote), _) if byte == quote && !is_escaped => open_quote = None,
            _ => {}
        }
        is_escaped = byte == b'\\' && !is_escaped;
        parsing_cost = parsing_cost.saturating_add(2_u64.saturating_pow(bracket_depth));
        if is_latin_1 {
            normalized_text.extend(char::from(byte).encode_utf8(&mut [0; 2]).as_bytes());
        } else {
            normalized_text.push(byte);
        }
    }
    if parsing_cost > MAX_PARSING_COST {
        return None;
    }
    normalized_text.push(b'\n');
    let encoded_length = (normalized_text.len() as u32).to_le_bytes();
    Some([NPY_MAGIC, &[3, 0], &encoded_length, &normalized_text].concat())
}
