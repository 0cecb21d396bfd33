//! Checksums of grids that do not depend on how the grids are partitioned over ranks.

use farside::{Grid, Rank};

/// Computes the wrapping sum of `bits * (2 * index + 1)` over all cells, where `index` is the row-major index in the
/// concatenation of `fields`. Collective.
pub fn compute_checksum<const D: usize>(rank: &Rank, fields: &mut [Grid<f64, D>]) -> String {
    sum_cell_terms(rank, fields, |bits, index| bits.wrapping_mul(2 * index + 1))
}

/// Hashes `fields`. Unlike the checksum, the hash changes when two cells both flip their signs. Collective.
pub fn compute_fingerprint<const D: usize>(rank: &Rank, fields: &mut [Grid<f64, D>]) -> String {
    // Checkpoints store this hash, so it must never change. The constants are those of SplitMix64.
    let mix_bits = |word: u64| {
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    };
    sum_cell_terms(rank, fields, |bits, index| mix_bits(bits ^ mix_bits(!index)))
}

fn sum_cell_terms<const D: usize>(
    rank: &Rank,
    fields: &mut [Grid<f64, D>],
    compute_term: impl Fn(u64, u64) -> u64,
) -> String {
    let mut sum = 0_u64;
    for (field_index, field) in fields.iter_mut().enumerate() {
        let size = field.size();
        field.forall(rank, |position, cell| {
            let index = (0..D).fold(field_index, |index, axis| index * size[axis] + position[axis]);
            sum = sum.wrapping_add(compute_term(cell.to_bits(), index as u64));
        });
    }
    format!("{:016x}", rank.sum(sum))
}
