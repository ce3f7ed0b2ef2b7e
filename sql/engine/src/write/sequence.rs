//! The positions of sequences, which are counters in the store. A rollback does not move them back.

use drumlin_catalog::Relation;
use drumlin_store::{Counter, Store};
use drumlin_types::{Result, bail};

pub(crate) fn next_values(store: &Store, relation: &Relation, count: usize) -> Result<Vec<i64>> {
    let sequence = relation.sequence()?;
    let is_ascending = sequence.increment > 0;
    let mut values = Vec::with_capacity(count);
    store.update_counter(sequence.counter, |counter| -> Result<Counter> {
        let mut counter = counter.unwrap_or(Counter { value: sequence.start, is_used: false });
        for _ in 0..count {
            let next =
                if counter.is_used { counter.value.checked_add(sequence.increment) } else { Some(counter.value) };
            let value = match next.filter(|next| (sequence.min..=sequence.max).contains(next)) {
                Some(next) => next,
                None if sequence.cycle && is_ascending => sequence.min,
                None if sequence.cycle => sequence.max,
                None => {
                    let (end, limit) = if is_ascending { ("maximum", sequence.max) } else { ("minimum", sequence.min) };
                    let name = &relation.name;
                    bail!(
                        SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
                        "nextval: reached {end} value of sequence \"{name}\" ({limit})"
                    )
                }
            };
            values.push(value);
            counter = Counter { value, is_used: true };
        }
        Ok(counter)
    })?;
    Ok(values)
}

/// If `is_used`, the next value is the one after `value`.
pub(crate) fn set_value(store: &Store, relation: &Relation, value: i64, is_used: bool) -> Result<()> {
    let (sequence, name) = (relation.sequence()?, &relation.name);
    let (min, max) = (sequence.min, sequence.max);
    if !(min..=max).contains(&value) {
        bail!(
            NUMERIC_VALUE_OUT_OF_RANGE,
            "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
        );
    }
    store.update_counter(sequence.counter, |_| Ok(Counter { value, is_used })).map(drop)
}

/// PostgreSQL's `last_value` and `is_called`.
pub(crate) fn position(store: &Store, relation: &Relation) -> (i64, bool) {
    let Some(sequence) = relation.as_sequence() else { return (1, false) };
    store.counter(sequence.counter).map_or((sequence.start, false), |counter| (counter.value, counter.is_used))
}
