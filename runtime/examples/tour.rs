//! Most of the interface on one screen. Every rank prints the last rank's ID.

use farside::{Rank, Shared, shared};

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Cell {
    heat: f64,
    visits: u64,
}

#[farside::main] // runs once on every rank
fn main(rank: &Rank) -> farside::Result<()> {
    let length = 1000 * rank.count();
    let table = shared!(rank, [u64; length])?; // collective, zeroed, balanced blocks
    let cells = shared!(rank, [Cell; 4096], cyclic(16))?; // block-cyclic

    table.at(rank.id()).put(7); // one-sided: the owner does not participate
    cells.at(rank.id()).heat().put(1.5); // generated accessor: transfers only these 8 bytes
    let previous_visits: u64 = cells.at(9).visits().fetch_add(1);
    rank.flush(); // this rank's writes are now complete
    rank.barrier(); // all ranks' writes are now complete

    let tail: Vec<u64> = table.range(length - 100..length).get();
    let gathered: Vec<u64> = table.gather(&[0, 999, 0]);
    let total: u64 = rank.sum(table.at(length - 1).get());
    assert!(previous_visits < rank.count() as u64 && tail == [0; 100] && gathered == [7, 0, 7] && total == 0);
    rank.barrier();
    if rank.id() == 0 {
        table.range(0..2).put(&[1, 2]);
    }
    table.scatter_add(&[3, 3], &[10, 20]);
    let mut settings = [0.5_f64; 4];
    rank.broadcast(0, &mut settings);
    println!("{}", table.owner(length - 1));
    Ok(())
}
