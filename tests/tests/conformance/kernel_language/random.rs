//! The seeded random functions that `build.rs` generates.

use super::arithmetic::list_awkward_floats;
use super::*;

#[allow(unused, clippy::all)] // the code is random
mod generated {
    use super::encode_float;

    include!(concat!(env!("OUT_DIR"), "/random_functions.rs"));
}

on_each_device! {
    #[ranks = 2]
    fn random_functions_match(rank, device) {
        let awkward_floats = list_awkward_floats();
        let mut inputs = generate_random_cells(400);
        for word in inputs.iter_mut().flat_map(|cell| &mut cell[..2]) {
            let awkward_float = awkward_floats.get(*word as usize % (4 * awkward_floats.len()));
            *word = awkward_float.copied().unwrap_or(decode_float(*word).to_bits());
        }
        compare_with_closure!(rank, device, inputs, 0..1, |_, u| {
            let [a, b, c, ..] = u[[0]];
            let operands = (f64::from_bits(a), f64::from_bits(b) as f32, c as i32 >> (c >> 59), c as u8, u[[1]][3]);
            pad_words(generated::call_all_functions(operands))
        });
    }
}
