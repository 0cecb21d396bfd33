//! Control flow, aggregates, iterators, helper functions, tables and captures.

#![allow(clippy::needless_range_loop, clippy::needless_late_init)] // these forms are under test

use farside::KernelValue;

use super::*;

const PRIMES: [u64; 5] = [2, 3, 5, 7, 11];
const VELOCITIES: [[isize; 2]; 3] = [[0, 2], [1, -2], [-1, 0]];
static MATERIALS: [Material; 2] = [Material { density: 1.5, range: (3, -4.0), phase: Phase::Solid }, Material::WATER];

#[derive(Clone, Copy, PartialEq, KernelValue)]
enum Phase {
    Solid,
    Liquid,
    Gas,
}

#[derive(Clone, Copy, KernelValue)]
struct Material {
    density: f64,
    range: (u8, f32),
    phase: Phase,
}

impl Material {
    const WATER: Self = Self { density: 1.0, range: (200, 0.25), phase: Phase::Liquid };
}

#[kernel_fn]
impl Material {
    fn from_density(density: f64) -> Self {
        Self { density, ..Self::WATER }
    }

    fn compute_mass(&self, volume: f64) -> f64 {
        self.density * volume + f64::from(self.range.1)
    }
}

#[derive(Clone, Copy, KernelValue)]
struct Interval(f64, f64);

#[kernel_fn]
fn apply_minmod(left: f64, right: f64) -> f64 {
    if left * right <= 0.0 {
        return 0.0;
    }
    if left.abs() < right.abs() { left } else { right }
}

/// Returns from within two loops, which also `break` and `continue`.
#[kernel_fn]
fn find_pair(words: [u64; 4]) -> (usize, usize) {
    let mut skipped_count = 0;
    for first in 0..4 {
        if words[first] % 5 == 0 {
            skipped_count += 1;
            continue;
        }
        for second in first + 1..4 {
            if words[second] % 7 == 0 {
                break;
            }
            if (words[first] ^ words[second]) % 3 == 0 {
                return (first + 10 * skipped_count, second);
            }
        }
        if words[first] % 11 == 0 {
            break;
        }
    }
    (skipped_count, 99)
}

#[kernel_fn]
fn evaluate_polynomial(coefficients: &[f64], x: f64) -> f64 {
    coefficients.iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
}

on_each_device! {
    #[ranks = 2]
    fn control_flow_matches(rank, device) {
        compare_with_closure!(rank, device, generate_random_cells(300), 5..7, |point, u| {
            let [a, b, c, d, ..] = u[[0]];
            let x = decode_float(a);
            let y = decode_float(u[[-1]][0]);
            if a % 17 == 0 {
                return u[[2]];
            }
            let deferred;
            let mut swapped = (b, c);
            if x > y {
                deferred = 1;
                (swapped.0, swapped.1) = (swapped.1, swapped.0);
            } else if x > 0.0 {
                deferred = 2;
            } else {
                deferred = c;
                swapped.1 ^= d;
            }
            let mut iterate = x;
            let mut iteration_count = 0;
            for _ in 0..6 {
                if iterate.abs() > 3.0 {
                    break;
                }
                iterate = iterate * iterate + y;
                if iterate < 0.0 {
                    continue;
                }
                iteration_count += 1;
            }
            let class = match (b % 10, x < 0.0) {
                (0, _) => 10,
                (1 | 2, true) => 11,
                (digit @ 3..=6, _) if y > 1.0 => digit,
                (7.., false) => 12,
                (digit, _) => 20 + digit,
            };
            let saturate = |value: f64| {
                if value > y {
                    return y;
                }
                value * 2.0
            };
            let checked = if b % 3 < 3 { b } else { unreachable!() };
            let (first, second) = find_pair([a, b, c, d]);
            let upwind = u[[if x > 0.0 { -1 } else { 1 }]][1];
            let mut counter = 1_u32;
            counter <<= b % 8;
            counter |= 6;
            counter *= 3;
            counter %= 101;
            pad_words([
                deferred, swapped.0, swapped.1, encode_float(iterate), iteration_count, class, checked,
                encode_float(saturate(x) + saturate(-x)), encode_float(apply_minmod(x, y)), first as u64, second as u64,
                upwind, u[[(b % 5) as isize - 2]][2], counter.into(), matches!(c % 8, 1 | 4..=6) as u64,
                (b % 4 != 0 && c % (b % 4) == 0 || x < y) as u64, (point.position()[0] * 100 + point.step()) as u64,
            ])
        });
    }

    #[ranks = 2]
    fn aggregates_and_iterators_match(rank, device) {
        compare_with_closure!(rank, device, generate_random_cells(100), 0..1, |_, u| {
            let [a, b, .., last] = u[[0]];
            let values: [f64; 5] = from_fn(|index| decode_float(u[[index as isize - 2]][0]));
            let mut histogram = [[0_u64; 3]; 2];
            for value in values {
                histogram[(value > 0.0) as usize][value.abs() as usize % 3] += 1;
            }
            let mut scaled = values.map(|value| value * 0.3);
            for (index, (value, prime)) in scaled.iter_mut().zip(PRIMES).enumerate().skip(1) {
                if *value < 0.5 {
                    *value += (prime + index as u64) as f64;
                }
            }
            let mut intervals = [Interval(0.0, 1.0), Interval(values[0], values[1])];
            for interval in &mut intervals {
                interval.1 -= interval.0;
            }
            let Interval(start, length) = intervals[a as usize % 2];
            let mut material = if a % 3 == 0 { Material::from_density(start) } else { MATERIALS[0] };
            material.range.0 += 1;
            let Material { range: (lower_bound, _), .. } = material;
            let phase = if b % 2 == 0 { Phase::Gas } else { material.phase };
            let mut gradient = 0.0;
            for [offset, weight] in VELOCITIES {
                gradient += weight as f64 * decode_float(u[[offset]][1]);
            }
            pad_words([
                last, histogram[0][0], histogram[0][2], histogram[1][b as usize % 3], lower_bound.into(),
                encode_float(scaled[b as usize % 5]), encode_float(length), encode_float(gradient),
                encode_float(material.compute_mass(values[2])),
                encode_float(values.iter().sum()), encode_float(scaled.iter().copied().product()),
                encode_float((0..0).map(|index| values[index]).sum()),
                encode_float((-2..=2).rev().step_by(2).take(2).map(|offset| decode_float(u[[offset]][2])).sum()),
                values.iter().any(|&value| value > 3.0) as u64, values.iter().all(|&value| value > -3.0) as u64,
                (histogram[0] == [1, 0, 1]) as u64, ((a % 2, b % 2) != (0, 1)) as u64, (phase == Phase::Solid) as u64,
                match phase { Phase::Solid => 4, Phase::Liquid => 5, Phase::Gas => 6 }, scaled.len() as u64,
            ])
        });
    }

    #[ranks = 2]
    fn captures_and_tables_match(rank, device) {
        for (scale, distance, length) in [(0.25_f32, 1_isize, 3_usize), (-3.0, 1, 3), (0.5, -2, 0)] {
            let wavelet: Vec<f64> = (0..40 + length).map(|index| index as f64 * f64::from(scale)).collect();
            let coefficients = &wavelet[1..1 + length];
            let weights = [[1_i16, -2, 3], [-4, 5, -6]];
            let ragged_rows: [&[u8]; 3] = [&[], &[7, 8, 9][..length], &[1, 2]];
            let materials = vec![MATERIALS[1], Material::from_density(scale.into()), MATERIALS[0]];
            let material = materials[1];
            let is_enabled = scale > 0.0;
            compare_with_closure!(rank, device, generate_random_cells(60), 38..40, |point, u| {
                let [a, b, ..] = u[[0]];
                let (i, j) = (a as usize % 6, b as usize % 6);
                let x = decode_float(a);
                let mut window_sum = 0;
                if length > 0 {
                    for offset in 0..length - 1 {
                        window_sum ^= u[[offset as isize]][1];
                    }
                }
                let row = ragged_rows[i % 3];
                let table: &[f64] = if x > 0.0 { &wavelet } else { &[0.5, 1.5] };
                pad_words([
                    encode_float(x * f64::from(scale)), u[[distance]][0], window_sum, if is_enabled { a } else { b },
                    encode_float(wavelet[point.step()]), encode_float(wavelet[a as usize % wavelet.len()]),
                    encode_float(wavelet[length]), encode_float(evaluate_polynomial(coefficients, x)),
                    encode_float(table[j % table.len()]), encode_float(material.compute_mass(x)),
                    encode_float(materials[i % 3].compute_mass(x)), (materials[j % 3].phase == Phase::Solid) as u64,
                    weights[i % 2][j % 3] as u64, weights[1][j % 3] as u64, weights[i % 2][2] as u64,
                    weights[j % 2].iter().sum::<i16>() as u64, weights[length % 2].iter().sum::<i16>() as u64,
                    if j < row.len() { row[j].into() } else { 100 }, if row.len() > 2 { row[2].into() } else { 100 },
                    PRIMES[i % 5], MATERIALS[j % 2].range.0.into(), u[[VELOCITIES[i % 3][j % 2]]][3],
                ])
            });
        }
    }
}
