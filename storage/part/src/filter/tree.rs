//! A filter as a tree of AND and OR over numbered leaves.

use std::sync::Arc;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use recursive::recursive;

use super::sorted_distinct;
use crate::{ColumnId, Filter, Result, RowTest, Test, Verdict};

pub enum Node {
    And(Vec<Node>),
    Or(Vec<Node>),
    Leaf(usize),
}

pub enum Leaf {
    /// The values of an `In` are sorted and distinct, and none is NULL.
    Column {
        column: ColumnId,
        test: Test,
        negated: bool,
    },
    Rows {
        columns: Vec<ColumnId>,
        test: Arc<dyn RowTest>,
    },
}

/// The order in which tests run. Those that can fail come last and keep their order, so that a guard protects them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    IntegerRange,
    IntegerLookup,
    TextSearch,
    Decoded,
    Fallible,
}

impl Leaf {
    /// The cost of testing decoded values.
    pub fn plain_cost(&self) -> Cost {
        match self {
            Self::Rows { .. } | Self::Column { test: Test::Opaque(_) | Test::Mapped { .. }, .. } => Cost::Fallible,
            Self::Column { .. } => Cost::Decoded,
        }
    }

    pub fn column(&self) -> Option<ColumnId> {
        if let Self::Column { column, .. } = self { Some(*column) } else { None }
    }
}

/// Given a leaf and some rows, gives the leaf's rows among them. Other bits are arbitrary.
pub type SelectLeaf<'a> = dyn FnMut(usize, &BooleanBuffer) -> Result<BooleanBuffer> + 'a;

impl Node {
    #[recursive]
    pub fn new(filter: &Filter, leaves: &mut Vec<Leaf>) -> Result<Self> {
        let mut nodes = |children: &[Filter]| children.iter().map(|c| Self::new(c, leaves)).collect::<Result<Vec<_>>>();
        let leaf = match filter {
            Filter::And(children) => return nodes(children).map(Self::And),
            Filter::Or(children) => return nodes(children).map(Self::Or),
            Filter::Rows { columns, test } => Leaf::Rows { columns: columns.clone(), test: test.clone() },
            Filter::Column { column, test, negated } => match normalize(test)? {
                (_, true) if *negated => return Ok(Self::Or(vec![])),
                (test, _) => Leaf::Column { column: *column, test, negated: *negated },
            },
        };
        leaves.push(leaf);
        Ok(Self::Leaf(leaves.len() - 1))
    }

    #[recursive]
    pub fn put_cheapest_first(&mut self, cost: &dyn Fn(usize) -> Cost) -> Cost {
        let children = match self {
            Self::Leaf(leaf) => return cost(*leaf),
            Self::And(children) | Self::Or(children) => children,
        };
        let mut costed: Vec<_> = children.drain(..).map(|mut child| (child.put_cheapest_first(cost), child)).collect();
        costed.sort_by_key(|(cost, _)| *cost);
        let highest = costed.last().map_or(Cost::IntegerRange, |(cost, _)| *cost);
        children.extend(costed.into_iter().map(|(_, child)| child));
        highest
    }

    /// The verdicts on `zones` at once, given those of each leaf.
    #[recursive]
    pub fn verdicts(&self, zones: usize, leaf: &dyn Fn(usize) -> Vec<Verdict>) -> Vec<Verdict> {
        let (children, neutral) = match self {
            Self::Leaf(index) => return leaf(*index),
            Self::And(children) => (children, Verdict::All),
            Self::Or(children) => (children, Verdict::None),
        };
        let mut all = vec![neutral; zones];
        for child in children {
            for (all, next) in all.iter_mut().zip(child.verdicts(zones, leaf)) {
                *all = if neutral == Verdict::All { next.min(*all) } else { next.max(*all) };
            }
        }
        all
    }

    /// The matching rows of `among`. Each leaf is asked only about the rows that are still undecided.
    #[recursive]
    pub fn select(
        &self,
        among: BooleanBuffer,
        verdict: &dyn Fn(usize) -> Verdict,
        select: &mut SelectLeaf,
    ) -> Result<BooleanBuffer> {
        let is_decided = |child: &Self, so: Verdict| matches!(child, Self::Leaf(leaf) if verdict(*leaf) == so);
        match self {
            _ if among.set_indices().next().is_none() => Ok(among),
            Self::Leaf(leaf) => match verdict(*leaf) {
                Verdict::None => Ok(BooleanBuffer::new_unset(among.len())),
                Verdict::Some => Ok(&select(*leaf, &among)? & &among),
                Verdict::All => Ok(among),
            },
            Self::And(children) if children.iter().any(|child| is_decided(child, Verdict::None)) => {
                Ok(BooleanBuffer::new_unset(among.len()))
            }
            Self::Or(children) if children.iter().any(|child| is_decided(child, Verdict::All)) => Ok(among),
            Self::And(children) => children.iter().try_fold(among, |rows, child| child.select(rows, verdict, select)),
            Self::Or(children) => {
                let mut undecided = among.clone();
                for child in children {
                    undecided = &undecided ^ &child.select(undecided.clone(), verdict, select)?;
                }
                Ok(&among ^ &undecided)
            }
        }
    }
}

/// Sorts the values of an `In` and drops its NULL. Also tells whether there was one.
#[recursive]
fn normalize(test: &Test) -> Result<(Test, bool)> {
    Ok(match test {
        Test::In(values) => {
            let values = sorted_distinct(values)?;
            let nulls = values.logical_null_count();
            (Test::In(values.slice(0, values.len() - nulls)), nulls > 0)
        }
        Test::Mapped { map, test } => {
            let (test, has_null) = normalize(test)?;
            (Test::Mapped { map: map.clone(), test: Box::new(test) }, has_null)
        }
        other => (other.clone(), false),
    })
}
