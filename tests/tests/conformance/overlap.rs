//! Tests of non-blocking transfers.

use farside::ndarray::Array2;
use farside::{Layout, Rank, Result, SharedArray, Signal, overlap, shared};

use crate::{catch_panic_message, scale_for_emulation};

on_each_device! {
    #[ranks = 3]
    fn non_blocking_transfers_match_blocking_ones(rank, device) {
        for (length, layout) in
            [(1, Layout::Block), (900, Layout::Cyclic(4)), (scale_for_emulation(200_000), Layout::Block)]
        {
            let rank_id = rank.id();
            let next_rank = (rank.id() + 1) % 3;
            let array = SharedArray::new(rank, 3 * length, layout, device)?;
            let copies = shared!(rank, [usize; 3 * length], cyclic)?;
            let get_block_range = |id: usize| id * length..(id + 1) * length;
            let signals = shared!(rank, [Signal; 3])?;
            let mut matrix = Array2::zeros((length, 2));
            let mut buffer = vec![0; length];
            overlap(|transfers| {
                transfers.put_vec(array.range(get_block_range(next_rank)), Vec::from_iter(get_block_range(next_rank)));
                rank.barrier();
                transfers.get_into(array.range(get_block_range(next_rank)), matrix.column_mut(1));
                let borrowed_get = transfers.get_into(array.range(get_block_range(rank_id)), &mut buffer);
                let element_get = transfers.get(array.at(3 * length - 1));
                let mut owned_get = transfers.get_range(array.range(..));
                std::mem::forget(transfers.get_range(array.range(..)));
                transfers.put_signal(
                    copies.range(get_block_range(next_rank)),
                    array.range(get_block_range(rank_id)),
                    signals.at(next_rank),
                );
                while !owned_get.is_done() {
                    std::thread::yield_now();
                }
                assert!(owned_get.wait().into_iter().eq(0..3 * length) && element_get.wait() == 3 * length - 1);
                assert!(borrowed_get.wait().iter().copied().eq(get_block_range(rank_id)));
                signals.at(rank_id).wait(1);
                assert!(copies.range(get_block_range(rank_id)).iter().eq(get_block_range((rank_id + 2) % 3)));
            });
            assert!(matrix.column(1).iter().copied().eq(get_block_range(next_rank)) && matrix.column(0).sum() == 0);
        }
    }
}

#[farside::test(ranks = 2)]
fn many_small_gets_can_be_in_flight(rank: &Rank) -> Result<()> {
    let mut array = shared!(rank, [u32; 10_000])?;
    let count = scale_for_emulation(10_000);
    array.fill(rank, |index| index as u32);
    let words = overlap(|transfers| {
        let pending = Vec::from_iter((0..count).map(|index| transfers.get(array.at(9999 - index))));
        Vec::from_iter(pending.into_iter().rev().map(|word| word.wait()))
    });
    assert!(words.into_iter().eq(10_000 - count as u32..10_000));
    Ok(())
}

#[farside::test(ranks = 2)]
fn panic_unwinds_the_scope_only_after_its_transfers_complete(rank: &Rank) -> Result<()> {
    let mut array = shared!(rank, [u8; 1 << 20])?;
    let mut small_buffer = [0; 9];
    let mut large_buffer = vec![0; 1 << 20];
    array.fill(rank, |_| 7);
    let message = catch_panic_message(|| {
        overlap(|transfers| {
            transfers.get_into(array.range(..), &mut large_buffer);
            transfers.get_into(array.range(..9), &mut small_buffer);
            transfers.put(array.range(..), &[1]);
        })
    });
    assert!(
        message.contains("the source has 1 elements")
            && small_buffer == [7; 9]
            && large_buffer.iter().all(|&byte| byte == 7)
    );
    Ok(())
}
