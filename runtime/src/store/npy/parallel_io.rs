//! Writes a `.npy` array, and computes its CRC-32, in parallel.
//!
//! The data is divided into chunks, and each rank that can open the file handles a contiguous range of them. The ranges
//! are in rank order, so the checksums of the ranks combine into the checksum of the whole array.

use crc32fast::Hasher;

use super::array::NpyArray;
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::rank::Rank;
use crate::store::array_contents::ArrayContents;
use crate::store::chunk_layout::ChunkLayout;
use crate::store::file_reader::FileReader;
use crate::store::file_writer::FileWriter;

const CHECKSUM_CHUNK_BYTES: usize = 256 << 10;

/// The checksum of one rank's range of the data.
#[derive(Default)]
struct PartialChecksum {
    hasher: Hasher,
    byte_count: usize,
}

impl PartialChecksum {
    fn append_bytes(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.byte_count += bytes.len();
    }

    /// Returns the checksum of `header`, followed by the bytes of all ranks in rank order. Collective.
    fn combine_across_ranks(self, rank: &Rank, call: CollectiveCall, header: &[u8]) -> u32 {
        let mut combined = Hasher::new();
        combined.update(header);
        for message in rank.all_gather_checked(call, &[self.hasher.finalize().into(), self.byte_count as u64]) {
            let checksum = message[0] as u32;
            let byte_count = message[1];
            combined.combine(&Hasher::new_with_initial_len(checksum, byte_count));
        }
        combined.finalize()
    }
}

impl NpyArray {
    /// Writes the header and `contents`, from which this description was created. Collective.
    ///
    /// Returns a checksum, which covers the data as well as the header only if `should_checksum` is true.
    pub fn write_contents(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        writer: &FileWriter,
        contents: &ArrayContents,
        should_checksum: bool,
    ) -> Result<u32> {
        let element_bytes = contents.element_dtype.compute_size_bytes();
        let layout = ChunkLayout::new(&contents.shape, element_bytes, self.is_fortran_order);
        let mut checksum = PartialChecksum::default();
        let mut write_assigned_chunks = || {
            if rank.id() == 0 {
                writer.write_at(self.data_offset - self.header.len(), &self.header)?;
            }
            for chunk_index in writer.assignment.get_chunk_range(layout.count_chunks()) {
                let chunk = layout.get_chunk(chunk_index);
                contents.get_chunk(&chunk, |bytes| {
                    if should_checksum {
                        checksum.append_bytes(bytes);
                    }
                    writer.write_at(self.data_offset + chunk.element_offset * element_bytes, bytes)
                })?;
            }
            Ok(())
        };
        rank.propagate_error(call, write_assigned_chunks())?;
        Ok(checksum.combine_across_ranks(rank, call, &self.header))
    }

    /// Returns the checksum of the header and of the data in the file. Collective.
    pub fn compute_checksum(&self, rank: &Rank, call: CollectiveCall, reader: &FileReader) -> Result<u32> {
        let data_bytes = self.dtype.compute_size_bytes();
        let mut checksum = PartialChecksum::default();
        let mut read_assigned_chunks = || {
            let mut buffer = Vec::new();
            for chunk_index in reader.assignment.get_chunk_range(data_bytes.div_ceil(CHECKSUM_CHUNK_BYTES)) {
                let chunk_offset = chunk_index * CHECKSUM_CHUNK_BYTES;
                buffer.resize(CHECKSUM_CHUNK_BYTES.min(data_bytes - chunk_offset), 0);
                reader.read_at(self.data_offset + chunk_offset, &mut buffer)?;
                checksum.append_bytes(&buffer);
            }
            Ok(())
        };
        rank.propagate_error(call, read_assigned_chunks())?;
        Ok(checksum.combine_across_ranks(rank, call, &self.header))
    }
}
