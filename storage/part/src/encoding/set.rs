//! The form that a test takes on ordinals and dictionary codes.

use super::bits::match_each;

/// Sparse members are looked up in a table while it would stay under this size.
const TABLE_BYTES_MAX: u64 = 1 << 18;

#[derive(Debug)]
pub enum IntegerSet {
    /// Both ends are included. Empty if `low > high`.
    Range {
        low: i64,
        high: i64,
    },
    /// Whether `first + index` is a member.
    Table {
        first: i64,
        members: Vec<bool>,
    },
    Sorted(Vec<i64>),
}

impl IntegerSet {
    pub const EMPTY: Self = Self::Range { low: 0, high: -1 };

    /// `members` are ascending and distinct.
    pub fn from_sorted(members: Vec<i64>) -> Self {
        let (Some(&low), Some(&high)) = (members.first(), members.last()) else { return Self::EMPTY };
        let span = high.abs_diff(low);
        if span == members.len() as u64 - 1 {
            Self::Range { low, high }
        } else if span < TABLE_BYTES_MAX {
            let mut table = vec![false; span as usize + 1];
            members.iter().for_each(|member| table[member.abs_diff(low) as usize] = true);
            Self::Table { first: low, members: table }
        } else {
            Self::Sorted(members)
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Range { low, high } if low > high)
    }

    /// The members in `0..end`, ascending.
    pub fn members_below(&self, end: usize) -> Box<dyn Iterator<Item = usize> + '_> {
        let inside = move |member: i64| usize::try_from(member).ok().filter(|&member| member < end);
        match self {
            Self::Range { low, high } => Box::new((*low.max(&0)..=*high).map_while(inside)),
            Self::Table { first, members } => Box::new(
                (*first..).zip(members).filter(|(_, is_member)| **is_member).filter_map(move |(m, _)| inside(m)),
            ),
            Self::Sorted(members) => Box::new(members.iter().copied().filter_map(inside)),
        }
    }

    #[inline]
    pub fn contains(&self, value: i64) -> bool {
        match self {
            Self::Range { low, high } => (*low..=*high).contains(&value),
            Self::Table { first, members } => in_table(members, *first, value),
            Self::Sorted(members) => members.binary_search(&value).is_ok(),
        }
    }

    /// One bit for each value.
    pub fn matches(&self, values: &[i64]) -> Vec<u64> {
        match *self {
            Self::Range { low, high } => match_each(values, |value| (low <= value) & (value <= high)),
            Self::Table { first, ref members } => match_each(values, |value| in_table(members, first, value)),
            Self::Sorted(ref members) => match_each(values, |value| members.binary_search(&value).is_ok()),
        }
    }
}

#[inline(always)]
fn in_table(members: &[bool], first: i64, value: i64) -> bool {
    // Free of branches: whether a value falls inside the table is as hard to predict as whether it is a member.
    let index = value.wrapping_sub(first) as u64;
    let last = members.len().saturating_sub(1) as u64;
    members.get(index.min(last) as usize).is_some_and(|&member| member & (index <= last))
}
