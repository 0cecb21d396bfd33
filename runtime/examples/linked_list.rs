//! A sorted linked list whose nodes are distributed over the ranks. Each rank inserts its nodes under a global lock.

use farside::{Device, Layout, Lock, Pointer, Pool, Rank, Shared, shared};

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Node {
    value: usize,
    next: Pointer<Node>,
}

const NODE_COUNT: usize = 12;

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let pool = Pool::<Node>::new(rank, NODE_COUNT * rank.count(), Layout::Block, Device::Host)?;
    let head = shared!(rank, Pointer<Node>)?;
    let lock = Lock::new(rank)?;

    for value in (rank.id()..NODE_COUNT).step_by(rank.count()).map(|number| number * 37 % 100) {
        let new_node = pool.allocate(1)?;
        let _guard = lock.lock();
        // The pointer that will point to the new node: the head, or the `next` field of its predecessor.
        let mut link = head.element();
        let mut next = head.get();
        while !next.is_null() && pool.follow(next).value().get() < value {
            link = pool.follow(next).next();
            next = link.get();
        }
        pool.follow(new_node).put(Node { value, next });
        link.put(new_node);
    }
    rank.barrier();

    if rank.id() == 0 {
        let mut values = Vec::new();
        let mut next = head.get();
        while !next.is_null() {
            let node = pool.follow(next).get();
            pool.free(next);
            next = node.next;
            values.push(node.value);
        }
        println!("{values:?}");
    }
    Ok(())
}
