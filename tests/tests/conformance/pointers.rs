//! Tests of global pointers and of the pool allocator.

use farside::{Device, ErrorKind, Layout, Pointer, Pool, Rank, Result, Shared, shared};

use crate::{catch_panic_message, scale_for_emulation};

#[farside::test(ranks = 3)]
fn pointer_arithmetic_follows_the_layout(rank: &Rank) -> Result<()> {
    let mut array = shared!(rank, [usize; 20], cyclic(2))?;
    let stored = shared!(rank, Pointer<usize>)?;
    array.fill(rank, |index| 10 * index);
    assert!(catch_panic_message(|| array.follow(stored.get())).contains("the pointer is null"));
    rank.barrier();
    if rank.id() == 2 {
        stored.put(array.pointer(3));
    }
    rank.barrier();
    let mut pointer = stored.get() + 6;
    assert_eq!((array.follow(pointer).get(), array.locate(pointer.index()), pointer - stored.get()), (90, (1, 3), 6));
    pointer -= 4;
    assert!(array.follow(pointer).owner() == 2 && pointer - 5 == array.pointer(0) && pointer < array.pointer(20));
    assert!(catch_panic_message(|| pointer - 6).contains("gave the invalid index -1"));
    assert!(catch_panic_message(|| array.follow(pointer + 15)).contains("the index is 20"));
    Ok(())
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Node {
    next: Pointer<Node>,
    value: usize,
}

on_each_device! {
    #[ranks = 3]
    fn all_ranks_push_onto_a_lock_free_stack(rank, device) {
        let pool = Pool::<Node>::new(rank, 60, Layout::Block, device)?;
        let top = farside::Scalar::<Pointer<Node>>::new(rank, device)?;
        for value in 20 * rank.id()..20 * (rank.id() + 1) {
            let new_node = pool.allocate(1)?;
            let mut next = top.get();
            assert_eq!(pool.follow(new_node).owner(), rank.id());
            loop {
                pool.follow(new_node).put(Node { next, value });
                match top.element().compare_exchange(next, new_node) {
                    Ok(_) => break,
                    Err(current_top) => next = current_top,
                }
            }
        }
        rank.barrier();
        let mut values = Vec::new();
        let mut next = top.get();
        while !next.is_null() {
            let node = pool.follow(next).get();
            values.push(node.value);
            next = node.next;
        }
        values.sort();
        assert!(values.into_iter().eq(0..60));
    }
}

#[farside::test(ranks = 3)]
fn pool_blocks_never_overlap_and_can_be_freed_by_any_rank(rank: &Rank) -> Result<()> {
    for layout in [Layout::Block, Layout::Cyclic(2)] {
        let pool = Pool::<usize>::new(rank, 300, layout, Device::Host)?;
        let mut random = fastrand::Rng::with_seed(rank.id() as u64);
        let mut live_blocks = Vec::new();
        for round in 1..=scale_for_emulation(40) {
            let mut blocks_by_receiver = vec![Vec::new(); 3];
            let counts: [usize; 8] = std::array::from_fn(|_| random.usize(1..20));
            for (block_index, count) in counts.into_iter().enumerate() {
                let fill_value = 100 * round + 10 * rank.id() + block_index;
                let Ok(pointer) = pool.allocate(count) else { continue };
                let block = pool.range(pointer.index()..).range(..count);
                assert!(block.iter().all(|word| word == 0));
                block.fill(fill_value);
                blocks_by_receiver[random.usize(..3)].push([pointer.index(), count, fill_value]);
            }
            rank.barrier();
            live_blocks.extend(rank.all_to_all(&blocks_by_receiver).concat());
            for [index, count, fill_value] in
                live_blocks.extract_if(.., |_| random.bool() || round == scale_for_emulation(40))
            {
                assert!(pool.range(index..index + count).iter().all(|word| word == fill_value));
                pool.free(pool.pointer(index));
            }
        }
        rank.barrier();
        let full_block = pool.allocate(100)?;
        for error in [1, usize::MAX].map(|count| pool.allocate(count).unwrap_err()) {
            assert!(
                error.kind() == ErrorKind::OutOfMemory
                    && error.to_string().contains("100 elements, of which 100 are in use")
            );
        }
        assert!(catch_panic_message(|| pool.free(full_block + 1)).contains("is not the start of an allocated block"));
        pool.free(full_block);
        assert!(catch_panic_message(|| pool.free(full_block)).contains("has been freed"));
    }
    Ok(())
}
