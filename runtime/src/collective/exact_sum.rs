//! A sum of floats that is rounded only once.
//!
//! Every finite `f64` is a whole multiple of 2^-1074, so the sum is a long integer. Its digits add
//! up in any order to the same.

use super::{CallKind, Collective, Reduction};

const DIGIT_BITS: usize = 32;
const FRACTION_BITS: usize = 52;
const EXPONENTS: usize = 2047;
/// Room for the largest float, and for 64 bits of carries.
const DIGITS: usize = (EXPONENTS + FRACTION_BITS + 64).div_ceil(DIGIT_BITS);

/// The digits, and after them whether there were values of these kinds.
type Sum = [i64; DIGITS + 5];
const NAN: usize = DIGITS;
const INFINITY: usize = DIGITS + 1;
const NEG_INFINITY: usize = DIGITS + 2;
const NEG_ZERO: usize = DIGITS + 3;
const NOT_NEG_ZERO: usize = DIGITS + 4;

fn accumulate(values: &[f64]) -> Sum {
    // A term has 85 bits, so these hold more terms than any memory does.
    let (mut wide, mut sum) = ([0i128; DIGITS], [0; _]);
    for &value in values {
        let (bits, one) = (value.to_bits(), 1 << FRACTION_BITS);
        let exponent = (bits >> FRACTION_BITS) as usize & EXPONENTS;
        if exponent == EXPONENTS {
            sum[if value.is_nan() { NAN } else { INFINITY + usize::from(value < 0.0) }] = 1;
            continue;
        }
        let size = (bits % one + if exponent == 0 { 0 } else { one }) as i64;
        let (term, place) = (if value.is_sign_negative() { -size } else { size }, exponent.max(1) - 1);
        wide[place / DIGIT_BITS] += i128::from(term) * (1 << (place % DIGIT_BITS));
    }
    let other = values.iter().any(|value| value.to_bits() != (-0f64).to_bits());
    sum[if other { NOT_NEG_ZERO } else { NEG_ZERO }] = (!values.is_empty()).into();
    sum[..DIGITS].copy_from_slice(&carried(wide));
    sum
}

/// The same number with digits from 0 to 2^32 - 1, but for the last, which has the sign.
fn carried(wide: [i128; DIGITS]) -> [i64; DIGITS] {
    let mut carry = 0;
    std::array::from_fn(|place| {
        let digit = wide[place] + carry;
        carry = digit >> DIGIT_BITS;
        if place == DIGITS - 1 { digit as i64 } else { (digit as u32).into() }
    })
}

/// To the nearest float, and from halfway to the even one.
fn rounded(sum: &Sum) -> f64 {
    let has = |kind: usize| sum[kind] > 0;
    match (has(NAN), has(INFINITY), has(NEG_INFINITY)) {
        (false, false, false) => {}
        (false, true, false) => return f64::INFINITY,
        (false, false, true) => return f64::NEG_INFINITY,
        _ => return f64::NAN,
    }
    let times = |sign: i128| carried(std::array::from_fn(|place| sign * i128::from(sum[place])));
    let (digits, sign) = Some(times(1))
        .filter(|digits| digits[DIGITS - 1] >= 0)
        .map_or_else(|| (times(-1), -1.0), |digits| (digits, 1.0));
    let Some(top) = digits.iter().rposition(|&digit| digit != 0) else {
        return if has(NEG_ZERO) && !has(NOT_NEG_ZERO) { -0.0 } else { 0.0 };
    };
    let lowest = top.saturating_sub(2);
    let leading = digits[lowest..=top].iter().rfold(0, |high, &digit| high << DIGIT_BITS | digit as u128);
    // The lowest bit stands for all below it. It lies past the bit that rounds, if there are any.
    let leading = leading | u128::from(digits[..lowest].iter().any(|&digit| digit != 0));
    // The cast rounds. Scaling is exact, since a sum that is subnormal has too few bits to be rounded.
    let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << FRACTION_BITS);
    let scale = (lowest * DIGIT_BITS) as i32 - 1074;
    sign * leading as f64 * power(scale / 2) * power(scale - scale / 2)
}

impl Collective<'_> {
    pub fn exact_sum(&mut self, values: &[f64]) -> f64 {
        let mut sum = accumulate(values);
        self.allreduce(CallKind::ExactSum, Reduction::Sum, &mut sum);
        rounded(&sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(values: &[f64]) -> u64 {
        rounded(&accumulate(values)).to_bits()
    }

    #[test]
    fn two_values_give_what_the_cpu_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200_000 {
            let first = f64::from_bits(random.u64(..) >> if round % 7 == 0 { 10 } else { 0 });
            let near = first.to_bits().wrapping_add(random.u64(..60 << 52)) ^ u64::from(random.bool()) << 63;
            let (second, sum) = (f64::from_bits(near), first + f64::from_bits(near));
            let expected = if sum.is_nan() { f64::NAN } else { sum };
            assert_eq!(exact(&[first, second]), expected.to_bits(), "{first:e} + {second:e}");
        }
    }

    #[test]
    fn only_the_result_is_rounded() {
        let (half, tiny, max) = (f64::EPSILON / 2.0, f64::from_bits(1), f64::MAX);
        let table: [(&[f64], f64); 11] = [
            (&[], 0.0),
            (&[-0.0, -0.0], -0.0),
            (&[-0.0, 1.0, -1.0], 0.0),
            (&[1e300, tiny, -1e300], tiny),
            (&[1.0, half], 1.0),
            (&[1.0, half, tiny], 1.0 + f64::EPSILON),
            (&[-1.0, -half, -tiny], -1.0 - f64::EPSILON),
            (&[max, max, -max], max),
            (&[-max, -max], f64::NEG_INFINITY),
            (&[f64::INFINITY, -max], f64::INFINITY),
            (&[f64::INFINITY, f64::NEG_INFINITY], f64::NAN),
        ];
        for (values, expected) in table {
            assert_eq!(exact(values), expected.to_bits(), "{values:?}");
        }
    }
}
