use farside::{Rank, SharedArray};

fn access_array_during_phase(rank: &Rank, mut array: SharedArray<u8>) {
    array.local(rank, |_| array.at(0).get());
}

fn use_slice_after_phase(rank: &Rank, mut array: SharedArray<u8>) {
    let _escaped = array.local(rank, |local_part| local_part);
}

fn main() {}
