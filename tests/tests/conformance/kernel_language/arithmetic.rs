//! Every operator, method and cast, on all pairs of awkward values. The step number selects the operands' type.

use farside::{Radius, Sweep, kernel};

use super::*;

/// Values at which a type of any width overflows, and shift amounts around the widths.
fn list_awkward_integers() -> Vec<u64> {
    let mut values = vec![0, 1, 2, 3, 7, 31, 33, 64, 100, 0x1234_5678_9abc_def1, u64::MAX, u64::MAX - 2];
    for bit in [7, 15, 31, 63] {
        values.extend([1 << bit, (1 << bit) - 1]);
    }
    // Converting this to `f32` through `f64` would round twice.
    values.push((1 << 60) + (1 << 36) + 1);
    values
}

pub fn list_awkward_floats() -> Vec<u64> {
    let magnitudes = [0.0, 0.5, 1.0, 2.5, 0.1, 255.9, 32768.5, 2_147_483_648.0, 9.3e18, 1e300, f64::INFINITY];
    let mut values: Vec<f64> = magnitudes.into_iter().flat_map(|magnitude| [magnitude, -magnitude]).collect();
    values.extend([f64::NAN, 5e-324, 1e-40, 0.499_999_999_999_999_94, 3.5, 2f64.powi(63), 2f64.powi(64)]);
    values.into_iter().map(f64::to_bits).collect()
}

fn list_pairs(values: &[u64]) -> Vec<Words> {
    values.iter().flat_map(|&left| values.iter().map(move |&right| pad_words([left, right]))).collect()
}

#[kernel_fn]
fn pack_bits<const N: usize>(bits: [bool; N]) -> u64 {
    bits.into_iter().fold(0, |word, bit| word << 1 | u64::from(bit))
}

/// Defines a function for each type. A debug build panics on overflow, so the operands of `+`, `-` and `*` are small.
macro_rules! define_integer_operations {
    ($($name:ident: $type:ident),*) => {$(
        #[kernel_fn]
        fn $name(left: u64, right: u64) -> Words {
            let (a, b) = (left as $type, right as $type);
            let divisor = if b == 0 || (a == $type::MIN && b == !0) { 5 } else { b };
            let amount = right as u32;
            let results = [
                a / 2 + b / 2, (a | 15) - (b & 15), a / 16 * (b & 15), a / divisor, a % divisor,
                a & b, a | b, a ^ b, !a, a << (amount % $type::BITS), a >> (right % $type::BITS as u64),
                a.min(b), a.max(b), a.clamp(b.min(9), b.max(9)), a.div_euclid(divisor), a.rem_euclid(divisor),
                a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a.wrapping_neg(),
                a.saturating_add(b), a.saturating_sub(b), a.rotate_left(amount), a.rotate_right(amount),
                (a % 4).pow(amount % 5),
            ];
            let mut words = pad_words([
                pack_bits([a == b, a != b, a < b, a <= b, a > b, a >= b]),
                a.abs_diff(b) as u64, a.count_ones().into(), a as i8 as u64, a as u16 as u64, a as i32 as u64,
                a as isize as u64, (a as f32).to_bits().into(), (a as f64).to_bits(),
            ]);
            for (index, result) in results.into_iter().enumerate() {
                words[9 + index] = result as u64;
            }
            words
        }
    )*};
}
define_integer_operations!(
    apply_u8_operations: u8, apply_i8_operations: i8, apply_u16_operations: u16, apply_i16_operations: i16,
    apply_u32_operations: u32, apply_i32_operations: i32, apply_u64_operations: u64, apply_i64_operations: i64
);

/// The operations that only signed integers, only unsigned ones or only `bool`s have.
#[kernel_fn]
fn apply_other_operations(left: u64, right: u64) -> Words {
    let (narrow, wide) = (left as i8, left as isize);
    let (p, q) = (left & 1 == 1, right & 1 == 1);
    pad_words([
        -narrow.max(-127) as u64,
        wide.max(-isize::MAX).abs() as u64,
        narrow.signum() as u64,
        wide.signum() as u64,
        narrow.unsigned_abs().into(),
        wide.unsigned_abs() as u64,
        (left as u8).wrapping_add_signed(right as i8).into(),
        (left as usize).wrapping_add_signed(right as isize) as u64,
        3_u64.pow(right as u32 % 41),
        i64::from(narrow) as u64,
        pack_bits([left.is_multiple_of(right), (left as u8).is_multiple_of(right as u8)]),
        pack_bits([p & q, p | q, p ^ q, !p, p && q, p || q, p == q, p != q]),
        (p as i8 - q as i8) as u64,
    ])
}

macro_rules! define_float_operations {
    ($($name:ident: $type:ident),*) => {$(
        #[kernel_fn]
        fn $name(left: u64, right: u64) -> [Words; 2] {
            let (a, b) = (f64::from_bits(left) as $type, f64::from_bits(right) as $type);
            let limit = if b.is_nan() { 1.0 } else { b.abs() };
            // Rust may return either zero from `min` and `max`, so those get no equal operands.
            let results = [
                a + b, a - b, a * b, a / b, a % b, -a, a * 0.0, a + 0.0, a * b + a, a.mul_add(b, a),
                a.abs(), a.sqrt(), a.recip(), a.signum(), if b.is_nan() { a } else { a.copysign(b) },
                a.floor(), a.ceil(), a.round(), a.round_ties_even(), a.trunc(), a.fract(),
                if a == b { a } else { a.min(b) }, if a == b { a } else { a.max(b) },
                a.clamp(-limit, limit), a.rem_euclid(b), a.div_euclid(b),
                a.powi(0), a.powi(2), a.powi(7), a.powi(-5), a.powi(b as i32), a.to_radians(), a.to_degrees(),
                $type::from_bits(limit.to_bits() ^ 1), a as f32 as $type,
            ];
            let conversions = [
                a as u8 as u64, a as i8 as u64, a as u16 as u64, a as i16 as u64, a as u32 as u64, a as i32 as u64,
                a as u64, a as i64 as u64, a as usize as u64, a as isize as u64,
                pack_bits([a == b, a != b, a < b, a <= b, a > b, a >= b, a.is_nan(), a.is_finite(), a.is_infinite()]),
                pack_bits([!a.is_nan() && a.is_sign_negative(), !a.is_nan() && a.is_sign_positive()]),
            ];
            [pad_words(results.map(|result| encode_float(result as f64))), pad_words(conversions)]
        }
    )*};
}
define_float_operations!(apply_f32_operations: f32, apply_f64_operations: f64);

macro_rules! define_transcendental_functions {
    ($($name:ident: $type:ident),*) => {$(
        #[kernel_fn]
        fn $name(word: u64) -> Words {
            let x = (decode_float(word) / 10.0 + 0.5) as $type;
            let (sine, cosine) = x.sin_cos();
            let results = [
                x.cbrt(), x.powf(1.7), x.exp(), x.exp2(), x.exp_m1(), x.ln(), x.log2(), x.log10(), x.ln_1p(), x.sin(),
                x.cos(), sine, cosine, x.tan(), x.asin(), x.acos(), x.atan(), x.atan2(-0.3), x.sinh(), x.cosh(),
                x.tanh(), x.asinh(), (x + 1.0).acosh(), x.atanh(), x.hypot(0.7),
            ];
            pad_words(results.map(|result| (result as f64).to_bits()))
        }
    )*};
}
define_transcendental_functions!(apply_f32_functions: f32, apply_f64_functions: f64);

on_each_device! {
    #[ranks = 1]
    fn integer_operations_match(rank, device) {
        compare_with_closure!(rank, device, list_pairs(&list_awkward_integers()), 0..9, |point, u| {
            let [left, right, ..] = u[[0]];
            match point.step() {
                0 => apply_u8_operations(left, right),
                1 => apply_i8_operations(left, right),
                2 => apply_u16_operations(left, right),
                3 => apply_i16_operations(left, right),
                4 => apply_u32_operations(left, right),
                5 => apply_i32_operations(left, right),
                6 => apply_u64_operations(left, right),
                7 => apply_i64_operations(left, right),
                _ => apply_other_operations(left, right),
            }
        });
    }

    #[ranks = 1]
    fn float_operations_match(rank, device) {
        compare_with_closure!(rank, device, list_pairs(&list_awkward_floats()), 0..4, |point, u| {
            let [left, right, ..] = u[[0]];
            let results = [apply_f32_operations(left, right), apply_f64_operations(left, right)];
            results[point.step() / 2][point.step() % 2]
        });
    }

    #[ranks = 1]
    fn transcendental_functions_are_close_and_min_and_max_return_the_first_zero(rank, device) {
        let sweep = |grid: &mut Grid<Words, 1>, steps| {
            Sweep::new(steps, Radius::<0>).run(rank, grid, kernel!(|point, u| {
                let word = u[[0]][0];
                let zero = decode_float(word) * 0.0;
                match point.step() {
                    0 => apply_f32_functions(word),
                    1 => apply_f64_functions(word),
                    _ => pad_words([zero.min(-zero).to_bits(), zero.max(-zero).to_bits()]),
                }
            }))
        };
        let inputs = generate_random_cells(50);
        let cases: [(fn(u64) -> Words, f64); 2] = [(apply_f32_functions, 2e-6), (apply_f64_functions, 4e-15)];
        for (step, (apply_functions, tolerance)) in cases.into_iter().enumerate() {
            for (cell, input) in run_step(rank, device, &inputs, step, &sweep)?.into_iter().zip(&inputs) {
                let expected_values = apply_functions(input[0]).map(f64::from_bits);
                for (index, (actual, expected)) in cell.map(f64::from_bits).into_iter().zip(expected_values).enumerate() {
                    let is_close = (actual - expected).abs() <= tolerance * expected.abs();
                    assert!(is_close, "function {index} in step {step} gives {actual}, expected {expected}");
                }
            }
        }
        for (cell, input) in run_step(rank, device, &inputs, 2, &sweep)?.into_iter().zip(&inputs) {
            assert_eq!(cell[..2], [(decode_float(input[0]) * 0.0).to_bits(); 2]);
        }
    }
}
