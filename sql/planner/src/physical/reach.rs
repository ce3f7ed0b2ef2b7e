//! Which scans a join above may filter by its keys.
//!
//! A column reaches a scan if dropping the scan's rows for some of its values does no more than drop the rows with those
//! values, or give them NULL there. Limits and windows break that, since each of their rows depends on the others.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use drumlin_binder::plan;
use drumlin_types::Result;

use crate::exec::ScanFilter;
use crate::logical::{follows_nulls, is_plain};
use crate::session::QuerySession;

/// For each column, the scans that it reaches and its position in their results.
#[derive(Clone, Default)]
pub(super) struct Reach(HashMap<String, Vec<(Arc<ScanFilter>, usize)>>);

impl Reach {
    pub fn of_scan(scan: &Arc<ScanFilter>) -> Self {
        let names = scan.schema.fields().iter().map(|field| field.name().clone());
        Self(names.zip((0..).map(|position| vec![(Arc::clone(scan), position)])).collect())
    }

    pub fn projected(&self, results: &[(PhysicalExprRef, String)]) -> Self {
        let scans = |(expr, name): &(PhysicalExprRef, String)| {
            Some((name.clone(), self.0.get(expr.downcast_ref::<Column>()?.name())?.clone()))
        };
        Self(results.iter().filter_map(scans).collect())
    }

    /// Adds what the columns of `schema` reach in `other`.
    pub fn add(&mut self, other: Self, schema: &Schema) {
        for (name, scans) in other.0.into_iter().filter(|(name, _)| schema.fields().find(name).is_some()) {
            self.0.entry(name).or_default().extend(scans);
        }
    }

    /// Notes that two keys are equal in every row.
    pub fn equate(&mut self, left: &Expr, right: &Expr) {
        let (Expr::Column(left), Expr::Column(right)) = (left, right) else { return };
        let mut scans: Vec<_> =
            [left, right].into_iter().filter_map(|key| self.0.remove(&key.name)).flatten().collect();
        scans.sort_by_key(|(scan, position)| (Arc::as_ptr(scan), *position));
        scans.dedup_by_key(|(scan, position)| (Arc::as_ptr(scan), *position));
        self.0.extend([(left.name.clone(), scans.clone()), (right.name.clone(), scans)]);
    }

    /// The scans that `key` reaches, each with the key over its own result.
    pub fn scans(&self, key: &Expr, session: &QuerySession) -> Result<Vec<(Arc<ScanFilter>, PhysicalExprRef)>> {
        let columns = Vec::from_iter(key.column_refs());
        let ([column], true) = (&columns[..], is_plain(key) && follows_nulls(key)) else { return Ok(Vec::new()) };
        let in_scan = |(scan, position): &(Arc<ScanFilter>, usize)| {
            let own = plan::column(scan.schema.field(*position));
            let key = plan::replace(key.clone(), &mut |part| Ok(part.try_as_col().map(|_| own.clone())))?;
            Ok((Arc::clone(scan), session.compile(&key, &scan.schema)?))
        };
        self.0.get(&column.name).into_iter().flatten().map(in_scan).collect()
    }
}
