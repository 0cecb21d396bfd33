//! Divides by a run-time constant with one multiplication and one shift.

/// The fixed-point reciprocal of a divisor.
#[derive(Clone, Copy, Debug)]
pub struct FastDivisor {
    /// 2^(63 + `shift`) / divisor, rounded up.
    pub multiplier: u64,
    /// The base-2 logarithm of the divisor, rounded up.
    pub shift: u32,
}

impl FastDivisor {
    /// A `divisor` of 0 is treated as 1.
    pub fn new(divisor: usize) -> Self {
        // Dividends are below 2^63, so all divisors from 2^63 up give the quotient 0.
        let divisor = divisor.clamp(1, 1 << 63) as u128;
        let shift = divisor.next_power_of_two().ilog2();
        Self { multiplier: (1_u128 << (63 + shift)).div_ceil(divisor) as u64, shift }
    }

    /// Returns the quotient, rounded down. `dividend` must be below 2^63: the spare bit absorbs the multiplier's
    /// rounding error.
    ///
    /// `IS_32_BIT` selects a multiplication that can be vectorised. The dividend and the divisor must then be below
    /// 2^31.
    #[inline(always)]
    pub fn divide<const IS_32_BIT: bool>(self, dividend: usize) -> usize {
        if IS_32_BIT {
            // This is 2^(31 + `shift`) / divisor, rounded up.
            let multiplier = self.multiplier.div_ceil(1 << 32) as u32;
            let product = u64::from(dividend as u32) * u64::from(multiplier);
            return (product >> (31 + self.shift)) as usize;
        }
        // Doubling the dividend turns the division by 2^63 into taking the product's high word.
        let product = (dividend << 1) as u128 * u128::from(self.multiplier);
        (product >> 64) as usize >> self.shift
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn quotients_are_exact_around_multiples_of_the_divisor(
            divisor: usize,
            divisor_shift in 0..64_u32,
            dividend in 0..1_usize << 63,
        ) {
            let divisor = (divisor >> divisor_shift).max(1);
            let multiple = dividend / divisor * divisor;
            for dividend in [dividend, multiple, multiple.saturating_sub(1), (1 << 63) - 1] {
                prop_assert_eq!(FastDivisor::new(divisor).divide::<false>(dividend), dividend / divisor);
            }

            let divisor = (divisor >> 33).max(1);
            let dividend = dividend >> 32;
            let multiple = dividend / divisor * divisor;
            for dividend in [dividend, multiple, multiple.saturating_sub(1), (1 << 31) - 1] {
                prop_assert_eq!(FastDivisor::new(divisor).divide::<true>(dividend), dividend / divisor);
            }
        }
    }
}
