//! An integer of any size that allocates only beyond 128 bits.

use std::borrow::Cow;
use std::cmp::Ordering;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};

/// `Large` holds only what `Small` cannot, so equal values have equal forms.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Units {
    Small(i128),
    Large(BigInt),
}

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Ten to the `exponent`, if 128 bits hold it.
#[inline]
pub fn power_of_ten(exponent: u32) -> Option<i128> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

pub(super) fn big_power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl From<BigInt> for Units {
    fn from(value: BigInt) -> Self {
        value.to_i128().map_or(Self::Large(value), Self::Small)
    }
}

impl Units {
    pub const ZERO: Self = Self::Small(0);

    /// From the values (not the characters) of decimal digits.
    pub fn from_digits(digits: impl Iterator<Item = u8> + Clone) -> Self {
        if digits.size_hint().1.is_some_and(|count| count < i64::MAX.ilog10() as usize) {
            return Self::Small(digits.fold(0u64, |sum, digit| sum * 10 + u64::from(digit)).into());
        }
        let small = digits.clone().try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit.into()));
        small.map(Self::Small).unwrap_or_else(|| {
            let digits: Vec<u8> = digits.map(|digit| digit.min(9)).collect();
            BigInt::from_radix_be(num_bigint::Sign::Plus, &digits, 10).unwrap_or_default().into()
        })
    }

    #[inline]
    pub fn power_of_ten(exponent: u32) -> Self {
        power_of_ten(exponent).map_or_else(|| Self::Large(big_power_of_ten(exponent)), Self::Small)
    }

    pub fn big(&self) -> Cow<'_, BigInt> {
        match self {
            Self::Small(value) => Cow::Owned((*value).into()),
            Self::Large(value) => Cow::Borrowed(value),
        }
    }

    #[inline]
    fn combine(
        &self,
        other: &Self,
        small: impl FnOnce(i128, i128) -> Option<i128>,
        large: fn(&BigInt, &BigInt) -> BigInt,
    ) -> Self {
        if let (Self::Small(left), Self::Small(right)) = (self, other)
            && let Some(result) = small(*left, *right)
        {
            return Self::Small(result);
        }
        large(&self.big(), &other.big()).into()
    }

    #[inline]
    pub fn add(&self, other: &Self) -> Self {
        self.combine(other, i128::checked_add, |left, right| left + right)
    }

    #[inline]
    pub fn mul(&self, other: &Self) -> Self {
        self.combine(other, i128::checked_mul, |left, right| left * right)
    }

    /// The divisor must not be zero, here and in `rem` and `div_round`.
    #[inline]
    pub fn div_trunc(&self, other: &Self) -> Self {
        // Dividing in 64 bits is several times faster.
        let small = |left: i128, right: i128| match (u64::try_from(left), u64::try_from(right)) {
            (Ok(left), Ok(right)) => left.checked_div(right).map(i128::from),
            _ => left.checked_div(right),
        };
        self.combine(other, small, |left, right| left / right)
    }

    pub fn rem(&self, other: &Self) -> Self {
        self.combine(other, i128::checked_rem, |left, right| left % right)
    }

    /// Rounds halves away from zero.
    #[inline]
    pub fn div_round(&self, other: &Self) -> Self {
        if let (Self::Small(left), Self::Small(right)) = (self, other)
            && let Some(raised) = left.checked_add(left.signum() * (right / 2).abs())
        {
            return Self::Small(raised).div_trunc(other);
        }
        let half = other.div_trunc(&Self::Small(2));
        self.add(&if self.signum() == other.signum() { half } else { half.neg() }).div_trunc(other)
    }

    pub fn neg(&self) -> Self {
        Self::ZERO.combine(self, i128::checked_sub, |left, right| left - right)
    }

    /// Multiplies by ten to the `places`.
    #[inline]
    pub fn shift(&self, places: u32) -> Self {
        if places == 0 { self.clone() } else { self.mul(&Self::power_of_ten(places)) }
    }

    #[inline]
    pub fn signum(&self) -> i32 {
        match self {
            Self::Small(value) => value.signum() as i32,
            Self::Large(value) if value.is_negative() => -1,
            Self::Large(_) => 1,
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Small(left), Self::Small(right)) => left.cmp(right),
            _ => self.big().cmp(&other.big()),
        }
    }

    /// Calls `visit` with the decimal digits of the magnitude.
    pub fn with_digits<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Small(value) => match u64::try_from(value.unsigned_abs()) {
                Ok(narrow) => visit(itoa::Buffer::new().format(narrow).as_bytes()),
                Err(_) => visit(itoa::Buffer::new().format(value.unsigned_abs()).as_bytes()),
            },
            Self::Large(value) => visit(value.magnitude().to_string().as_bytes()),
        }
    }
}
