//! Splits an `IndexSpan` of global indices into `OwnerPiece`s, each of which is one strided copy to or from one owner.
//!
//! A *block run* is a maximal sequence of a span's indices inside one block. In a cyclic layout the block runs repeat
//! periodically, so the corresponding runs of many periods can form the rows of one piece. Every span passed to these
//! functions must be inside the array.
//!
//! A *position* numbers the indices of a span from 0. An owner's part is its share of the array, and a *local index*
//! counts from the start of that part. A *pitch* is the distance between two rows of a piece.

use std::ops::Range;

use super::{Distribution, DistributionKind, IndexSpan, OwnerPiece};

/// Each owner's piece passes over the same range of the local buffer. `for_each_piece` limits that range to about this
/// many elements, so that it stays in the cache.
const CACHE_BLOCK_LENGTH: usize = 1 << 15;
/// `for_each_piece` allows this many rows in a piece, even if they exceed `CACHE_BLOCK_LENGTH`.
const MIN_ROW_COUNT_LIMIT: usize = 16;
/// `for_each_owner_run` makes a piece for each position of a period only if the period's length is at most this times
/// the rank count.
const MAX_PERIOD_LENGTH_PER_RANK: usize = 8;

/// The period with which the owners of a span's indices repeat in a cyclic layout.
#[derive(Clone, Copy)]
struct Period {
    /// The length in positions of the span.
    span_pitch: usize,
    /// The distance that one period advances in each owner's part, in local indices.
    local_pitch: usize,
}

impl Distribution {
    /// Splits `span` into as few pieces as its period and the cache allow.
    #[inline]
    pub fn for_each_piece(&self, span: IndexSpan, mut visit: impl FnMut(OwnerPiece)) {
        let mut position = 0;
        if let Some(Period { span_pitch, local_pitch }) = self.compute_period(span.step) {
            let max_row_count = (CACHE_BLOCK_LENGTH / span_pitch).max(MIN_ROW_COUNT_LIMIT);
            loop {
                let row_count = ((span.count - position) / span_pitch).min(max_row_count);
                if row_count < 2 {
                    break;
                }
                self.for_each_block_run(span, position..position + span_pitch, |run| {
                    visit(OwnerPiece { row_count, local_pitch, span_pitch, ..run })
                });
                position += row_count * span_pitch;
            }
        }
        self.for_each_block_run(span, position..span.count, visit);
    }

    /// Estimates the number of pieces that `for_each_piece` gives.
    pub fn estimate_piece_count(&self, span: IndexSpan) -> usize {
        // One period's runs repeat as rows, and the remainder is about one more period.
        let count = match self.compute_period(span.step) {
            Some(period) => span.count.min(period.span_pitch.saturating_mul(2)),
            None => span.count,
        };
        self.estimate_block_run_count(IndexSpan { count, ..span })
    }

    /// Splits `span` into pieces with a `row_length` of 1, which are evenly spaced both in the span and in the part.
    pub fn for_each_owner_run(&self, span: IndexSpan, mut visit: impl FnMut(OwnerPiece)) {
        let Some(Period { span_pitch, local_pitch }) = self.find_short_period(span) else {
            return self.for_each_block_run(span, 0..span.count, |run| {
                let row_count = run.row_length;
                visit(OwnerPiece { row_length: 1, row_count, local_pitch: span.step, span_pitch: 1, ..run })
            });
        };
        for span_start in 0..span_pitch.min(span.count) {
            let (owner, local_start) = self.locate(span.start + span_start * span.step);
            let row_count = (span.count - span_start).div_ceil(span_pitch);
            visit(OwnerPiece { owner, local_start, span_start, row_length: 1, row_count, local_pitch, span_pitch });
        }
    }

    /// Estimates the number of pieces that `for_each_owner_run` gives.
    pub fn estimate_owner_run_count(&self, span: IndexSpan) -> usize {
        match self.find_short_period(span) {
            Some(period) => period.span_pitch,
            None => self.estimate_block_run_count(span),
        }
    }

    /// Returns the period of a span with `step`, or `None` for a block layout.
    fn compute_period(&self, step: usize) -> Option<Period> {
        let DistributionKind::Cyclic { block_length, .. } = self.kind else { return None };
        // A cycle has one block of each rank. The owners repeat after lcm(`cycle_length`, `step`) global indices.
        let cycle_length = block_length.saturating_mul(self.rank_count);
        let common_divisor = num_integer::gcd(cycle_length, step);
        Some(Period {
            span_pitch: cycle_length / common_divisor,
            local_pitch: (step / common_divisor).saturating_mul(block_length),
        })
    }

    /// Returns the period of `span` if a piece for each of its positions is cheaper than a piece for each block run.
    /// Each such piece passes over all the span's cache lines, so the period must be short.
    fn find_short_period(&self, span: IndexSpan) -> Option<Period> {
        let period = self.compute_period(span.step)?;
        let is_short = period.span_pitch <= MAX_PERIOD_LENGTH_PER_RANK * self.rank_count
            && period.span_pitch < self.estimate_block_run_count(span);
        is_short.then_some(period)
    }

    fn estimate_block_run_count(&self, span: IndexSpan) -> usize {
        let block_length = match self.kind {
            DistributionKind::Block(blocks) => blocks.short_block_length,
            DistributionKind::Cyclic { block_length, .. } => block_length,
        };
        (span.count * span.step / block_length.max(1) + 1).min(span.count)
    }

    /// Calls `visit` with a piece of one row for each block run in `positions` of `span`.
    #[inline]
    fn for_each_block_run(&self, span: IndexSpan, positions: Range<usize>, mut visit: impl FnMut(OwnerPiece)) {
        let mut position = positions.start;
        while position < positions.end {
            let (owner, local_index) = self.locate(span.start + position * span.step);
            let block_remainder = self.get_block_remainder(owner, local_index);
            let count_in_block = if span.step == 1 { block_remainder } else { block_remainder.div_ceil(span.step) };
            let run_length = count_in_block.min(positions.end - position);
            visit(OwnerPiece::from_single_row(owner, local_index, position, run_length));
            position += run_length;
        }
    }
}
