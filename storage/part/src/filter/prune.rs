//! Binding a filter to a segment, and ruling out granules with one index after another.

use std::sync::Arc;

use super::encoded::Encoded;
use super::ranges;
use super::tree::{Leaf, Node};
use crate::encoding::ordinal::Number;
use crate::format::{Form, KEY_ZONES};
use crate::index::skip::{self, Probe};
use crate::{ColumnId, Filter, Index, IndexKind, Result, Segment, TableLayout, Verdict};

/// How many granules were left after each index that the filter can use, added up over segments.
#[derive(Clone, Debug, Default)]
pub struct PruneReport {
    pub granules: usize,
    pub steps: Vec<PruneStep>,
}

#[derive(Clone, Debug)]
pub struct PruneStep {
    /// "Partition", "PrimaryKey", "MinMax", the name of an index, or "Dictionary".
    pub name: String,
    pub kept: usize,
}

/// A filter bound to one segment. It does the work on dictionaries and indexes once, for all threads.
pub struct SegmentFilter {
    pub(super) segment: Arc<Segment>,
    layout: Arc<TableLayout>,
    pub(super) root: Node,
    pub(super) leaves: Vec<BoundLeaf>,
    pub(super) verdicts: Vec<Verdict>,
    steps: Vec<PruneStep>,
}

pub(super) struct BoundLeaf {
    pub leaf: Leaf,
    /// For each granule.
    pub verdicts: Vec<Verdict>,
    pub encoded: Option<Encoded>,
    is_translated: bool,
}

impl SegmentFilter {
    /// Without `use_indexes`, every granule is left to be read.
    pub fn new(segment: &Arc<Segment>, layout: &Arc<TableLayout>, filter: &Filter, use_indexes: bool) -> Result<Self> {
        let mut leaves = vec![];
        let root = Node::new(filter, &mut leaves)?;
        let unknown = vec![Verdict::Some; segment.granules()];
        let bind = |leaf| BoundLeaf { leaf, verdicts: unknown.clone(), encoded: None, is_translated: false };
        let leaves = leaves.into_iter().map(bind).collect();
        let mut bound =
            Self { segment: segment.clone(), layout: layout.clone(), root, leaves, verdicts: unknown, steps: vec![] };
        bound.combine_leaves();
        if use_indexes {
            bound.prune(layout)?;
        }
        for leaf in 0..bound.leaves.len() {
            bound.translate(leaf, use_indexes)?;
        }
        let leaves = &bound.leaves;
        bound.root.put_cheapest_first(&|leaf| match &leaves[leaf].encoded {
            Some(encoded) => encoded.cost(),
            None => leaves[leaf].leaf.plain_cost(),
        });
        Ok(bound)
    }

    /// One for each granule.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// Adds this segment's figures.
    pub fn report(&self, report: &mut PruneReport) {
        report.granules += self.verdicts.len();
        for step in &self.steps {
            match report.steps.iter_mut().find(|known| known.name == step.name) {
                Some(known) => known.kept += step.kept,
                None => report.steps.push(step.clone()),
            }
        }
    }

    /// Cheap steps come first, and a later one looks only at the granules that are still undecided. Which steps there
    /// are depends on the layout and the filter alone, so that all segments report the same ones.
    fn prune(&mut self, layout: &TableLayout) -> Result<()> {
        let mut rest: Vec<(usize, ColumnId)> =
            self.leaves.iter().enumerate().filter_map(|(index, leaf)| Some((index, leaf.leaf.column()?))).collect();
        let mut by_contents = rest.clone();
        let take = |leaves: &mut Vec<(usize, ColumnId)>, wanted: &dyn Fn(ColumnId) -> bool| -> Vec<usize> {
            leaves.extract_if(.., |(_, column)| wanted(*column)).map(|(leaf, _)| leaf).collect()
        };
        let by_bounds = |filter: &mut Self, leaf: usize| filter.apply_bounds(layout, leaf);

        let leaves = take(&mut rest, &|column| layout.partition.iter().any(|&target| layout.feeds(column, target)));
        self.step("Partition", &leaves, &by_bounds)?;
        let leaves = take(&mut rest, &|column| layout.key_columns().any(|target| layout.feeds(column, target)));
        if !leaves.is_empty() {
            leaves.iter().try_for_each(|&leaf| by_bounds(self, leaf))?;
            self.combine_leaves();
            self.apply_key_zones(&leaves)?;
            self.record("PrimaryKey");
        }
        for index in layout.indexes.iter().filter(|index| index.kind == IndexKind::MinMax) {
            self.step(&index.name, &take(&mut rest, &|column| index.columns.contains(&column)), &by_bounds)?;
        }
        self.step("MinMax", &take(&mut rest, &|_| true), &by_bounds)?;

        for index in layout.indexes.iter().filter(|index| skip::is_skip_index(&index.kind)) {
            self.apply_skip_index(index)?;
        }
        for index in layout.indexes.iter().filter(|index| matches!(index.kind, IndexKind::Text(_))) {
            let is_indexed =
                |column| layout.text_index(column).is_some_and(|(used, _)| std::ptr::eq::<Index>(used, index));
            self.step(&index.name, &take(&mut by_contents, &is_indexed), &Self::apply_contents)?;
        }
        let may_have_dictionary =
            |column| layout.data_type(column).is_ok_and(|data_type| Number::of(data_type).is_none());
        self.step("Dictionary", &take(&mut by_contents, &may_have_dictionary), &Self::apply_contents)
    }

    fn step(&mut self, name: &str, leaves: &[usize], apply: &dyn Fn(&mut Self, usize) -> Result<()>) -> Result<()> {
        if !leaves.is_empty() {
            leaves.iter().try_for_each(|&leaf| apply(self, leaf))?;
            self.combine_leaves();
            self.record(name);
        }
        Ok(())
    }

    fn combine_leaves(&mut self) {
        if !self.verdicts.contains(&Verdict::Some) {
            return;
        }
        let combined = self.root.verdicts(self.verdicts.len(), &|leaf| self.leaves[leaf].verdicts.clone());
        for (verdict, combined) in self.verdicts.iter_mut().zip(combined) {
            *verdict = if *verdict == Verdict::Some { combined } else { *verdict };
        }
    }

    fn record(&mut self, name: &str) {
        let kept = self.verdicts.iter().filter(|&&verdict| verdict != Verdict::None).count();
        self.steps.push(PruneStep { name: name.to_owned(), kept });
    }

    /// The granules in which the leaf is undecided and still matters.
    fn undecided(&self, leaf: usize) -> Vec<usize> {
        let verdicts = self.verdicts.iter().zip(&self.leaves[leaf].verdicts).enumerate();
        verdicts.filter(|(_, pair)| *pair == (&Verdict::Some, &Verdict::Some)).map(|(granule, _)| granule).collect()
    }

    fn apply_bounds(&mut self, layout: &TableLayout, leaf: usize) -> Result<()> {
        let granules = self.undecided(leaf);
        let BoundLeaf { leaf: Leaf::Column { column, test, negated }, verdicts, .. } = &mut self.leaves[leaf] else {
            return Ok(());
        };
        if !granules.is_empty()
            && let Some(bounds) = self.segment.bounds(layout, *column)?
        {
            let found = ranges::verdicts(test, *negated, &bounds, &granules)?;
            granules.iter().zip(found).for_each(|(&granule, verdict)| verdicts[granule] = verdict);
        }
        Ok(())
    }

    /// Where a leading key column changes inside a granule, the later ones start again, and their bounds say little.
    /// So it is where a curve jumps. The primary index has bounds for the stretches between.
    fn apply_key_zones(&mut self, key_leaves: &[usize]) -> Result<()> {
        let granules: Vec<usize> = (0..self.verdicts.len()).filter(|&g| self.verdicts[g] == Verdict::Some).collect();
        if granules.is_empty() {
            return Ok(());
        }
        let zones: Vec<usize> = granules.iter().flat_map(|&g| g * KEY_ZONES..(g + 1) * KEY_ZONES).collect();
        let mut by_zone = vec![None; self.leaves.len()];
        for &leaf in key_leaves {
            if let Leaf::Column { column, test, negated } = &self.leaves[leaf].leaf
                && let Some(column) = self.segment.column(&self.layout, *column)?
                && let Some(bounds) = column.key_bounds()?
            {
                by_zone[leaf] = Some(ranges::verdicts(test, *negated, &bounds, &zones)?);
            }
        }
        let of_leaf = |leaf: usize| match &by_zone[leaf] {
            Some(verdicts) => verdicts.clone(),
            None => zones.iter().map(|zone| self.leaves[leaf].verdicts[zone / KEY_ZONES]).collect(),
        };
        for (&granule, of_zones) in granules.iter().zip(self.root.verdicts(zones.len(), &of_leaf).chunks(KEY_ZONES)) {
            if of_zones.iter().all(|verdict| *verdict == of_zones[0]) {
                self.verdicts[granule] = of_zones[0];
            }
        }
        Ok(())
    }

    fn apply_skip_index(&mut self, index: &Index) -> Result<()> {
        let mut is_used = false;
        for leaf in 0..self.leaves.len() {
            if let Leaf::Column { column, test, negated } = &self.leaves[leaf].leaf
                && let Some(probe) = Probe::new(index, *column, test, *negated)?
            {
                let granules = self.undecided(leaf);
                let found = probe.verdicts(&self.segment, &granules)?;
                granules
                    .iter()
                    .zip(found)
                    .for_each(|(&granule, verdict)| self.leaves[leaf].verdicts[granule] = verdict);
                is_used = true;
            }
        }
        if is_used {
            self.combine_leaves();
            self.record(&index.name);
        }
        Ok(())
    }

    fn translate(&mut self, leaf: usize, use_indexes: bool) -> Result<()> {
        if std::mem::replace(&mut self.leaves[leaf].is_translated, true) {
            return Ok(());
        }
        let rows: usize = self.undecided(leaf).iter().map(|&granule| self.segment.granule_rows(granule)).sum();
        if rows > 0
            && let Leaf::Column { column, test, negated } = &self.leaves[leaf].leaf
            && let Some(column) = self.segment.column(&self.layout, *column)?
        {
            self.leaves[leaf].encoded = Encoded::new(&column, test, *negated, rows, use_indexes)?;
        }
        Ok(())
    }

    /// Rules out the granules that lack the wanted codes or tokens.
    fn apply_contents(&mut self, leaf: usize) -> Result<()> {
        self.translate(leaf, true)?;
        let granules = self.undecided(leaf);
        let BoundLeaf { leaf: Leaf::Column { column, .. }, verdicts, encoded: Some(encoded), .. } =
            &mut self.leaves[leaf]
        else {
            return Ok(());
        };
        match encoded {
            Encoded::Text { search, inverted: false, .. } => {
                for granule in granules {
                    if !self.segment.file.check_text(search.may_match(granule))? {
                        verdicts[granule] = Verdict::None;
                    }
                }
            }
            Encoded::Integers { set, inverted: false } | Encoded::Codes(set) => {
                let column =
                    self.segment.column(&self.layout, *column)?.filter(|c| matches!(c.head().form, Form::Coded { .. }));
                if set.is_empty() {
                    verdicts.fill(Verdict::None);
                } else if let Some(presence) = column.map_or(Ok(None), |column| column.presence())? {
                    let holds = presence.granules_with(set);
                    granules.iter().filter(|&&granule| !holds[granule]).for_each(|&g| verdicts[g] = Verdict::None);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
