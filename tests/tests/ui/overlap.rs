use farside::{Rank, overlap, shared};

fn main() {}

fn buffers_and_arrays_are_borrowed_for_the_scope(rank: &Rank) -> farside::Result<()> {
    let mut array = shared!(rank, [u8; 4])?;
    let mut buffer = [0; 4];
    overlap(|transfers| {
        std::mem::forget(transfers.get_into(array.range(..), &mut buffer));
        println!("{buffer:?}");
        array.local(rank, |_| ());
    });
    overlap(|transfers| {
        let short_lived = [1; 4];
        transfers.put(array.range(..), &short_lived);
    });
    Ok(())
}
