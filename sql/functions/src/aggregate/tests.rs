//! Every kind of state must give the same result however its rows are split, merged and emitted.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, Int64Array};
use arrow::compute::concat;
use datafusion::logical_expr::EmitTo;
use rand::prelude::*;

use super::buffered::{Buffering, Finish};
use super::*;
use crate::array::take_columns;

const GROUPS: usize = 7;

fn states() -> Vec<State> {
    let buffered = |distinct: Vec<usize>, finish| {
        Buffering { inputs: vec![Type::Integer], order: vec![(1, NULLS_LAST), (0, NULLS_LAST)], distinct, finish }
            .into_state()
    };
    vec![
        reduce::integer_sum::<i32>(),
        best::best("arg_max", Type::Integer, std::cmp::Ordering::is_gt),
        best::best("last_of_least", Type::Integer, std::cmp::Ordering::is_le),
        buffered(Vec::new(), Finish::Lists),
        values::fixed_width_values(&Type::Integer).unwrap(),
        buffered(vec![0], Finish::Lists),
        buffered(vec![0], Finish::Replay(reduce::integer_sum::<i32>())),
    ]
}

#[test]
fn splitting_and_merging_changes_no_result() {
    for (seed, state) in (0..40).flat_map(|seed| states().into_iter().map(move |state| (seed, state))) {
        let mut rng = StdRng::seed_from_u64(seed);
        let rows = rng.random_range(0..60);
        let mut column = || -> ArrayRef {
            let values: Int32Array = (0..rows).map(|_| rng.random_range(-3..4)).collect();
            let nulls: BooleanArray = (0..rows).map(|_| Some(rng.random_bool(0.2))).collect();
            arrow::compute::nullif(&values, &nulls).unwrap()
        };
        let inputs = [column(), column()];
        let groups: Vec<usize> = (0..rows).map(|_| rng.random_range(0..GROUPS)).collect();

        let mut whole = state.create(&data_types(&inputs)).unwrap();
        whole.update(&inputs, &groups, GROUPS).unwrap();

        let mut merged = state.create(&data_types(&inputs)).unwrap();
        let cut = rng.random_range(0..=rows);
        for part in [0..cut, cut..rows] {
            let columns = take_columns(&inputs, &part.clone().collect::<Vec<_>>()).unwrap();
            let partial = state.states_of(&columns, &groups[part], GROUPS).unwrap();
            merged.merge(&partial, &(0..GROUPS).collect::<Vec<_>>(), GROUPS).unwrap();
        }
        let first = merged.finish(EmitTo::First(rng.random_range(1..GROUPS))).unwrap();
        let results = concat(&[&first, &merged.finish(EmitTo::All).unwrap()]).unwrap();
        assert_eq!(&results, &whole.finish(EmitTo::All).unwrap(), "seed {seed}: {}", state.name);
    }
}

#[test]
fn distinct_counts_agree_with_sets() {
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let values: Int32Array = (0..80).map(|_| rng.random_bool(0.8).then(|| rng.random_range(0..12))).collect();
        let groups: Vec<usize> = (0..80).map(|_| rng.random_range(0..GROUPS)).collect();
        let pairs: BTreeSet<(usize, i32)> =
            groups.iter().zip(&values).filter_map(|(group, value)| Some((*group, value?))).collect();
        let expected: Int64Array =
            (0..GROUPS).map(|group| pairs.iter().filter(|pair| pair.0 == group).count() as i64).collect();

        let (state, values) = (distinct::distinct_count(), Arc::new(values) as ArrayRef);
        let mut merged = state.create(std::slice::from_ref(values.data_type())).unwrap();
        for part in [0..30, 30..80] {
            let partial = state.states_of(&[values.slice(part.start, part.len())], &groups[part], GROUPS).unwrap();
            merged.merge(&partial, &(0..GROUPS).collect::<Vec<_>>(), GROUPS).unwrap();
        }
        let first = merged.finish(EmitTo::First(rng.random_range(1..GROUPS))).unwrap();
        let counts = concat(&[&first, &merged.finish(EmitTo::All).unwrap()]).unwrap();
        assert_eq!(&counts, &(Arc::new(expected) as ArrayRef), "seed {seed}");
    }
}
