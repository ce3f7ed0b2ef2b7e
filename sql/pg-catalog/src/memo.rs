//! Keeps the large catalogs in Arrow form until a definition changes. Tools scan them many times for each table.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::ArrayRef;
use drumlin_catalog::{Catalog, Oid, Relation};
use drumlin_types::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::{Rows, Viewpoint, tables};

/// How many viewpoints are remembered.
const MEMOS_MAX: usize = 16;

/// One for a server. Sessions that see the same share a memo.
#[derive(Default)]
pub struct Memos(Mutex<VecDeque<Arc<Memo>>>);

pub(crate) struct Memo {
    catalog: Weak<Catalog>,
    /// The database, the role, and the schemas of the search path.
    reader: Vec<Oid>,
    /// The table of each index and constraint.
    pub owners: OnceLock<HashMap<Oid, Arc<Relation>>>,
    columns: Mutex<Columns>,
}

#[derive(Default)]
struct Columns {
    /// What the lakes held when these were made.
    other_relations: Vec<Arc<Relation>>,
    /// By catalog and position.
    arrays: HashMap<(Oid, usize), ArrayRef>,
}

impl Memos {
    pub(crate) fn of(&self, view: &Viewpoint) -> Arc<Memo> {
        let reader = [view.database, view.authority.role].into_iter().chain(view.path_schemas()).collect_vec();
        let (catalog, mut memos) = (Arc::downgrade(&view.catalog), self.0.lock());
        let known = memos.iter().position(|memo| memo.catalog.ptr_eq(&catalog) && memo.reader == reader);
        let memo = known.and_then(|place| memos.remove(place));
        let memo = memo
            .unwrap_or_else(|| Arc::new(Memo { catalog, reader, owners: OnceLock::new(), columns: Mutex::default() }));
        memos.retain(|other| other.catalog.strong_count() > 0);
        memos.truncate(MEMOS_MAX - 1);
        memos.push_front(memo.clone());
        memo
    }
}

/// A lake's table has its OID from its name, so only its columns can change under it.
fn are_alike(old: &[Arc<Relation>], new: &[Arc<Relation>]) -> bool {
    fn shape(relation: &Relation) -> impl Iterator<Item = impl PartialEq> {
        relation.columns.iter().map(|column| (&column.name, &column.ty, column.nulls))
    }
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| old.oid == new.oid && shape(old).eq(shape(new)))
}

impl Viewpoint {
    /// Some columns of a catalog, and the number of its rows.
    pub(crate) fn columns(&self, catalog: &Relation, positions: &[usize]) -> Result<(Vec<ArrayRef>, usize)> {
        let compute = |positions: &[usize]| {
            let mut rows = Rows::new(positions.iter().map(|&position| &catalog.columns[position]));
            tables::fill(catalog, self, &mut rows);
            rows.finish()
        };
        let is_lasting = |position: &usize| tables::follows_from_definitions(catalog, &catalog.columns[*position]);
        if !positions.iter().any(is_lasting) {
            return compute(positions);
        }
        let others = self.other_relations();
        let mut kept = self.memo().columns.lock();
        if !are_alike(&kept.other_relations, others) {
            *kept = Columns { other_relations: others.to_vec(), arrays: HashMap::new() };
        }
        let key = |position: &usize| (catalog.oid, *position);
        let is_missing = |position: &usize| !is_lasting(position) || !kept.arrays.contains_key(&key(position));
        let missing = positions.iter().copied().filter(is_missing).collect_vec();
        if !missing.is_empty() {
            kept.arrays.extend(missing.iter().map(key).zip(compute(&missing)?.0));
        }
        let arrays = positions.iter().map(|position| kept.arrays[&key(position)].clone()).collect_vec();
        let len = arrays[0].len();
        Ok((arrays, len))
    }
}
