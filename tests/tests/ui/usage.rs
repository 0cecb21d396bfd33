use farside::{Rank, shared};

fn use_invalid_options(rank: &Rank) {
    let _ = shared!(rank, [u8; 4], cylic(2));
    let _ = shared!(rank, [u8; 4], cyclic, block);
}

#[farside::test(threads = 2)]
fn use_unknown_argument(_: &Rank) {}

#[farside::main]
fn omit_rank_parameter() {}

fn main() {}
