//! The operands of an indexed transfer: a list of byte offsets in one memory region, and a value for each offset.
//!
//! The same `IndexList` is the request for a local gather, scatter or atomic and, encoded, the message to a peer.
//!
//! A *position* numbers the entries of a list. An entry's *index* is the number from which its offset is computed.

use std::ops::Range;

use super::affine_run::AffineRun;
use super::plain::{Plain, as_bytes, as_bytes_mut, create_zeroed, from_word, record};
use crate::util::simd::{prefetch, run_vectorised};

/// How many entries ahead of the current one are prefetched. Out-of-order execution alone does not reach that far.
pub const PREFETCH_DISTANCE: usize = 128;

/// A little-endian `u32`. It is stored as bytes because the indices in a message are not aligned.
type EncodedIndex = [u8; 4];

/// The byte offsets `base_offset + stride * index`, for `count` indices.
#[derive(Clone, Copy, Debug)]
pub struct OffsetList<'a> {
    pub base_offset: usize,
    pub stride: isize,
    count: usize,
    /// `None` stands for the indices `0..count`.
    indices: Option<&'a [EncodedIndex]>,
}

impl<'a> OffsetList<'a> {
    /// The list that contains only offset 0.
    pub const SINGLE: Self = Self::from_stride(0, 0, 1);

    pub const fn from_stride(base_offset: usize, stride: isize, count: usize) -> Self {
        Self { base_offset, stride, count, indices: None }
    }

    pub fn from_indices(base_offset: usize, stride: usize, indices: &'a [u32]) -> Self {
        let (encoded_indices, _) = as_bytes(indices).as_chunks();
        Self { base_offset, stride: stride as isize, count: indices.len(), indices: Some(encoded_indices) }
    }

    pub fn get_count(self) -> usize {
        self.count
    }

    /// Returns the entries in `range`.
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.count);
        match self.indices {
            Some(indices) => Self { count: range.len(), indices: Some(&indices[range]), ..self },
            None => Self::from_stride(self.compute_offset(range.start), self.stride, range.len()),
        }
    }

    #[inline(always)]
    fn compute_offset(self, index: usize) -> usize {
        self.base_offset.wrapping_add(index.wrapping_mul(self.stride as usize))
    }

    /// Calls `visit(position, address)` for each entry in order. `position` counts the entries from 0, and `address`
    /// is `base` plus the entry's offset.
    #[inline(always)]
    pub fn for_each_address(self, base: *mut u8, mut visit: impl FnMut(usize, *mut u8)) {
        let Some(indices) = self.indices else {
            for position in 0..self.count {
                visit(position, base.wrapping_add(self.compute_offset(position)));
            }
            return;
        };
        let compute_address =
            |index: &EncodedIndex| base.wrapping_add(self.compute_offset(u32::from_le_bytes(*index) as usize));
        let (initial_indices, lookahead_indices) = indices.split_at(PREFETCH_DISTANCE.min(self.count));
        for index in initial_indices {
            prefetch(compute_address(index));
        }
        for (position, (index, lookahead_index)) in indices.iter().zip(lookahead_indices).enumerate() {
            prefetch(compute_address(lookahead_index));
            visit(position, compute_address(index));
        }
        // The last entries have nothing left to prefetch.
        for (position, index) in (lookahead_indices.len()..).zip(&indices[lookahead_indices.len()..]) {
            visit(position, compute_address(index));
        }
    }

    /// Returns `base` plus each offset.
    pub fn collect_addresses(self, base: *mut u8) -> Vec<u64> {
        let get_index = |position: usize| match self.indices {
            Some(indices) => u32::from_le_bytes(indices[position]) as usize,
            None => position,
        };
        (0..self.count).map(|position| base.wrapping_add(self.compute_offset(get_index(position))) as u64).collect()
    }

    /// Returns the smallest and the largest index. An empty list is treated as if it had index 0.
    #[inline]
    fn find_index_bounds(self) -> [usize; 2] {
        let Some(indices) = self.indices else {
            return [0, self.count.saturating_sub(1).min(isize::MAX as usize)];
        };
        let indices = indices.iter().map(|&index| u32::from_le_bytes(index));
        let extend_bounds = |(min, max): (u32, u32), index| (min.min(index), max.max(index));
        let (min_index, max_index) = run_vectorised(
            #[inline(always)]
            || indices.fold((u32::MAX, 0), extend_bounds),
        );
        // For an empty list `min_index` is still `u32::MAX`, and `max_index` is 0.
        [min_index.min(max_index) as usize, max_index as usize]
    }

    /// Whether the bytes `extent`, relative to every offset, are within `0..region_bytes`, and whether `base_offset`
    /// and `stride` are multiples of `alignment`, which is a power of two.
    pub fn is_in_bounds_and_aligned(self, region_bytes: usize, extent: Range<i128>, alignment: usize) -> bool {
        // With a negative stride, the smallest index has the largest offset.
        let [first_offset, last_offset] =
            self.find_index_bounds().map(|index| self.base_offset as i128 + index as i128 * self.stride as i128);
        first_offset.min(last_offset) + extent.start >= 0
            && first_offset.max(last_offset) + extent.end <= region_bytes as i128
            && (self.base_offset | self.stride as usize) & (alignment - 1) == 0
    }
}

/// The values of an `IndexList`.
#[derive(Clone, Copy, Debug)]
pub enum ValueList<'a> {
    /// The bytes of all values, which need not be aligned.
    Explicit(&'a [u8]),
    /// An arithmetic progression. The values must have at most 8 bytes.
    Affine(AffineRun),
}

/// Offsets, and a value of `element_size` bytes for each.
#[derive(Clone, Copy, Debug)]
pub struct IndexList<'a> {
    pub offsets: OffsetList<'a>,
    pub element_size: usize,
    pub values: ValueList<'a>,
}

record! {
    /// The start of an encoded `IndexList`. Any explicit indices follow it, and then any explicit values.
    pub struct IndexListHeader {
        base_offset: usize,
        stride: isize,
        count: u32,
        has_explicit_indices: u16,
        has_explicit_values: u16,
        element_size: usize,
        /// The `AffineRun` of the values, unless they are explicit.
        first_value: u64,
        value_step: u64,
    }
}

impl<'a> IndexList<'a> {
    /// Returns a list for a gather, which needs no values.
    pub fn without_values(offsets: OffsetList<'a>, element_size: usize) -> Self {
        Self { offsets, element_size, values: ValueList::Affine(AffineRun { first: 0, step: 0 }) }
    }

    /// Returns the entries in `range`.
    pub fn slice(self, range: Range<usize>) -> Self {
        let values = match self.values {
            ValueList::Explicit(bytes) => {
                ValueList::Explicit(&bytes[range.start * self.element_size..range.end * self.element_size])
            }
            ValueList::Affine(run) => ValueList::Affine(run.skip(range.start)),
        };
        Self { offsets: self.offsets.slice(range), values, ..self }
    }

    /// Like `OffsetList::for_each_address`, but calls `visit(position, address, value)`.
    #[inline(always)]
    pub fn for_each_entry<T: Plain>(self, base: *mut u8, mut visit: impl FnMut(usize, *mut u8, T)) {
        assert!(self.element_size == size_of::<T>());
        match self.values {
            ValueList::Affine(run) => self.offsets.for_each_address(base, |position, address| {
                visit(position, address, from_word(run.get_value(position)))
            }),
            ValueList::Explicit(bytes) => {
                assert!(self.offsets.count.checked_mul(size_of::<T>()) == Some(bytes.len()));
                // SAFETY: `plain-data`; `position` is less than the count, and `bytes` holds that many values.
                let read_value = |position| unsafe { bytes.as_ptr().cast::<T>().add(position).read_unaligned() };
                self.offsets.for_each_address(base, |position, address| visit(position, address, read_value(position)));
            }
        }
    }

    /// Returns the header, and the bytes of the indices and of the values. Their concatenation is the encoded list.
    /// The list must have fewer than 2^32 entries.
    pub fn encode(self) -> ([IndexListHeader; 1], [&'a [u8]; 2]) {
        let OffsetList { base_offset, stride, count, indices } = self.offsets;
        let mut header = IndexListHeader {
            base_offset,
            stride,
            count: count.try_into().expect("an encoded index list has fewer than 2^32 entries"),
            has_explicit_indices: indices.is_some().into(),
            has_explicit_values: 0,
            element_size: self.element_size,
            first_value: 0,
            value_step: 0,
        };
        let value_bytes = match self.values {
            ValueList::Affine(run) => {
                header.first_value = run.first;
                header.value_step = run.step;
                &[]
            }
            ValueList::Explicit(bytes) => {
                header.has_explicit_values = 1;
                bytes
            }
        };
        let index_bytes = indices.unwrap_or_default().as_flattened();
        ([header], [index_bytes, value_bytes])
    }

    /// Decodes a list from the start of `encoded`, and advances `encoded` past it. Returns `None` if it is truncated.
    ///
    /// The offsets are not validated: see `OffsetList::is_in_bounds_and_aligned`.
    pub fn decode(encoded: &mut &'a [u8]) -> Option<Self> {
        let mut header = create_zeroed::<IndexListHeader>();
        let header_bytes = encoded.split_off(..size_of::<IndexListHeader>())?;
        as_bytes_mut(std::slice::from_mut(&mut header)).copy_from_slice(header_bytes);
        let IndexListHeader { base_offset, stride, element_size, .. } = header;
        let count = header.count as usize;

        let indices = if header.has_explicit_indices != 0 {
            let (indices, _) = encoded.split_off(..count * size_of::<EncodedIndex>())?.as_chunks();
            Some(indices)
        } else {
            None
        };
        let values = if header.has_explicit_values != 0 {
            ValueList::Explicit(encoded.split_off(..element_size.checked_mul(count)?)?)
        } else {
            ValueList::Affine(AffineRun { first: header.first_value, step: header.value_step })
        };
        Some(Self { offsets: OffsetList { base_offset, stride, count, indices }, element_size, values })
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use proptest::prelude::*;

    use super::*;

    fn generate_integer() -> impl Strategy<Value = isize> {
        prop_oneof![6 => 0..12_isize, 2 => -40..40_isize, 1 => any::<isize>(), 1 => Just(isize::MIN)]
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 20_000, ..crate::seeded() })]
        #[test]
        fn encoding_round_trips_and_validated_offsets_are_in_bounds(
            base_offset in generate_integer(),
            stride in generate_integer(),
            indices in prop::collection::vec(generate_integer(), 0..4),
            has_explicit_indices: bool,
        ) {
            let indices: Vec<_> = indices.into_iter().map(|index| index as u32).collect();
            let offsets = if has_explicit_indices {
                OffsetList::from_indices(base_offset as usize, stride as usize, &indices)
            } else {
                OffsetList::from_stride(base_offset as usize, stride, indices.len())
            };
            let values = indices.clone();
            let list = IndexList { offsets, element_size: size_of::<u32>(), values: ValueList::Explicit(as_bytes(&values)) };
            let (header, [index_bytes, value_bytes]) = list.encode();
            let encoded = [as_bytes(&header), index_bytes, value_bytes].concat();
            prop_assert!(IndexList::decode(&mut &encoded[..encoded.len() - 1]).is_none());

            let decoded = IndexList::decode(&mut &encoded[..]).unwrap();
            let mut entries = Vec::new();
            decoded.for_each_entry(null_mut(), |_, address, value: u32| entries.push((address as u64, value)));
            let expected: Vec<_> = offsets.collect_addresses(null_mut()).into_iter().zip(values).collect();
            prop_assert_eq!(&entries, &expected);

            if offsets.is_in_bounds_and_aligned(50, 0..4, 4) {
                prop_assert!(entries.iter().all(|&(address, _)| address <= 46 && address % 4 == 0));
            }
        }
    }
}
