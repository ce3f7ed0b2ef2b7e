//! The state that keeps every row, for aggregates that need all values, an order, or each value once.

use std::cmp::Ordering;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, make_comparator, new_empty_array};
use arrow::compute::{SortOptions, concat};
use arrow::datatypes::DataType;
use datafusion::logical_expr::EmitTo;
use drumlin_types::{Result, Type, record_fields};
use itertools::Itertools;

use super::ordinals::ordinals;
use super::state::{Accumulate, State, data_types};
use crate::array::{flat_items, take_columns};
use crate::cast::row_converter;
use crate::row::ListShape;

#[derive(Clone)]
pub(super) enum Finish {
    /// The inputs as lists; as a record of lists if there are several.
    Lists,
    /// The result of another state over the inputs.
    Replay(State),
}

/// What is done with the buffered columns, of which the first are the inputs and the others only serve as keys.
pub(super) struct Buffering {
    pub inputs: Vec<Type>,
    pub order: Vec<(usize, SortOptions)>,
    pub distinct: Vec<usize>,
    pub finish: Finish,
}

impl Buffering {
    pub fn into_state(self) -> State {
        let (mut name, result) = match (&self.finish, &self.inputs[..]) {
            (Finish::Replay(state), _) => (state.name.clone(), state.result.clone()),
            (Finish::Lists, [only]) => ("collect".to_owned(), Type::array(only.clone())),
            (Finish::Lists, all) => (format!("collect{}", all.len()), Type::row(all.iter().cloned().map(Type::array))),
        };
        if !self.distinct.is_empty() {
            name += "_distinct";
        }
        if !self.order.is_empty() {
            let keys = self.order.iter().map(|(column, options)| format!("${} {options}", column + 1));
            name += &format!("[{}]", keys.format(", "));
        }
        let plan = Arc::new(self);
        State::new(name, result, move |columns| Ok(Box::new(Buffered::new(plan.clone(), columns.to_vec()))))
    }
}

struct Buffered {
    plan: Arc<Buffering>,
    columns: Vec<DataType>,
    batches: Vec<Vec<ArrayRef>>,
    /// The group of each buffered row.
    groups: Vec<usize>,
    group_count: usize,
    /// For `DISTINCT`: the group and the keys of each buffered row.
    seen: foldhash::HashSet<Box<[u8]>>,
    held_bytes: usize,
}

/// Rows that lie together by group.
struct Grouped {
    columns: Vec<ArrayRef>,
    lengths: Vec<usize>,
}

impl Buffered {
    fn new(plan: Arc<Buffering>, columns: Vec<DataType>) -> Buffered {
        let (batches, groups, seen) = Default::default();
        Buffered { plan, columns, batches, groups, group_count: 0, seen, held_bytes: 0 }
    }

    /// The rows whose keys are new to their group.
    fn unseen_rows(&mut self, columns: &[ArrayRef], groups: &[usize]) -> Result<Vec<usize>> {
        let keys: Vec<ArrayRef> = self.plan.distinct.iter().map(|column| columns[*column].clone()).collect();
        let (mut unseen, mut entry) = (Vec::new(), Vec::new());
        for (row, key) in row_converter(&keys)?.convert_columns(&keys)?.iter().enumerate() {
            entry.clear();
            entry.extend(groups[row].to_le_bytes());
            entry.extend(key.as_ref());
            if !self.seen.contains(&entry[..]) {
                self.seen.insert(entry[..].into());
                self.held_bytes += entry.len();
                unseen.push(row);
            }
        }
        Ok(unseen)
    }

    fn keep(&mut self, columns: &[ArrayRef], groups: impl Iterator<Item = usize>) {
        // Views would keep, and be charged for, the whole buffers that they point into.
        let compact = |array: &ArrayRef| -> ArrayRef {
            match array.data_type() {
                DataType::Utf8View => Arc::new(array.as_string_view().gc()),
                DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
                _ => array.clone(),
            }
        };
        let batch: Vec<ArrayRef> = columns.iter().map(compact).collect();
        self.held_bytes += batch.iter().filter_map(|array| array.to_data().get_slice_memory_size().ok()).sum::<usize>();
        self.batches.push(batch);
        self.groups.extend(groups);
    }

    /// Takes out the rows of the emitted groups: in the order of their arrival, or else `sorted` by the plan.
    fn drain(&mut self, emit: EmitTo, sorted: bool) -> Result<Grouped> {
        let all = std::mem::replace(self, Buffered::new(self.plan.clone(), self.columns.clone()));
        let whole_column = |(index, data_type): (usize, &DataType)| match &all.batches[..] {
            [] => Ok(new_empty_array(data_type)),
            batches => concat(&batches.iter().map(|batch| batch[index].as_ref()).collect::<Vec<_>>()),
        };
        let columns: Vec<ArrayRef> = all.columns.iter().enumerate().map(whole_column).try_collect()?;
        let emitted = if let EmitTo::First(count) = emit { count } else { all.group_count };
        if emitted < all.group_count {
            let rest: Vec<usize> = all.groups.iter().positions(|group| *group >= emitted).collect();
            let groups: Vec<usize> = rest.iter().map(|row| all.groups[*row] - emitted).collect();
            self.update(&take_columns(&columns, &rest)?, &groups, all.group_count - emitted)?;
        }

        let wanted = if sorted { self.plan.inputs.len() } else { columns.len() };
        let needs_sorting = sorted && !self.plan.order.is_empty();
        if (emitted, all.group_count) == (1, 1) && !needs_sorting {
            return Ok(Grouped { columns: columns[..wanted].to_vec(), lengths: vec![all.groups.len()] });
        }
        let mut lengths = vec![0; emitted];
        all.groups.iter().filter(|group| **group < emitted).for_each(|group| lengths[*group] += 1);
        let mut ends: Vec<usize> =
            lengths.iter().scan(0, |at, length| Some(std::mem::replace(at, *at + length))).collect();
        let mut rows = vec![0; lengths.iter().sum()];
        for (row, &group) in all.groups.iter().enumerate().filter(|(_, group)| **group < emitted) {
            rows[ends[group]] = row;
            ends[group] += 1;
        }
        if needs_sorting {
            let sort = sorter(&columns, &self.plan.order)?;
            ends.iter().zip(&lengths).for_each(|(end, length)| sort(&mut rows[end - length..*end]));
        }
        Ok(Grouped { columns: take_columns(&columns[..wanted], &rows)?, lengths })
    }
}

type SortRows = dyn Fn(&mut [usize]);

/// Sorts rows, given in ascending order, by these keys. Ties keep their order.
fn sorter(columns: &[ArrayRef], order: &[(usize, SortOptions)]) -> Result<Box<SortRows>> {
    if let &[(at, options)] = order
        && columns[at].null_count() == 0
        && let Some(keys) = ordinals(&columns[at])
    {
        return Ok(Box::new(move |rows| {
            rows.sort_by_cached_key(|row| if options.descending { !keys[*row] } else { keys[*row] })
        }));
    }
    let order: Vec<_> =
        order.iter().map(|(at, options)| make_comparator(&columns[*at], &columns[*at], *options)).try_collect()?;
    Ok(Box::new(move |rows| {
        rows.sort_by(|a, b| order.iter().map(|key| key(*a, *b)).find(|it| it.is_ne()).unwrap_or(Ordering::Equal));
    }))
}

impl Grouped {
    /// A list array for each column, with NULL for a group without rows.
    fn into_lists(self) -> Result<Vec<ArrayRef>> {
        let lists = |items: ArrayRef| {
            let mut shape = ListShape::new(self.lengths.len());
            for &length in &self.lengths {
                if length == 0 { shape.push_null() } else { shape.push(length)? }
            }
            shape.finish(items)
        };
        self.columns.into_iter().map(lists).collect()
    }
}

impl Accumulate for Buffered {
    fn update(&mut self, columns: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.group_count = group_count;
        if self.plan.distinct.is_empty() {
            self.keep(columns, groups.iter().copied());
        } else {
            let rows = self.unseen_rows(columns, groups)?;
            self.keep(&take_columns(columns, &rows)?, rows.iter().map(|row| groups[*row]));
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        let (columns, mut lengths): (Vec<_>, Vec<_>) =
            states.iter().map(|lists| flat_items(lists.as_list())).process_results(|flat| flat.unzip())?;
        let groups = groups.iter().zip(lengths.remove(0)).flat_map(|(group, length)| repeat_n(*group, length));
        self.update(&columns, &groups.collect::<Vec<_>>(), group_count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.drain(emit, false)?.into_lists()
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let rows = self.drain(emit, true)?;
        match &self.plan.finish {
            Finish::Lists if rows.columns.len() == 1 => Ok(rows.into_lists()?.remove(0)),
            Finish::Lists => {
                let lists = rows.into_lists()?;
                Ok(Arc::new(StructArray::try_new(record_fields(data_types(&lists)), lists, None)?))
            }
            Finish::Replay(state) => {
                let groups = rows.lengths.iter().enumerate().flat_map(|(group, length)| repeat_n(group, *length));
                let mut states = state.create(&data_types(&rows.columns))?;
                states.update(&rows.columns, &groups.collect::<Vec<_>>(), rows.lengths.len())?;
                states.finish(EmitTo::All)
            }
        }
    }

    fn memory_bytes(&self) -> usize {
        self.held_bytes + self.groups.capacity() * size_of::<usize>() + self.seen.capacity() * size_of::<Box<[u8]>>()
    }
}
