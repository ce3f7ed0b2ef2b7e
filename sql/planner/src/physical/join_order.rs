//! The order of inner joins: always join next the two inputs with the smallest result.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use drumlin_types::{Result, bail};

use super::join::Matching;
use super::{Flow, Needed};
use crate::logical::{all_columns, conjuncts};
use crate::planning::Planning;

/// Up to this many inputs every pair is weighed at each step. Beyond, only those with the first input are.
const FULL_SEARCH_INPUTS_MAX: usize = 16;

/// The inputs and conditions of `join` and of the inner joins right under it.
#[recursive::recursive]
fn flatten<'p>(join: &'p Join, inputs: &mut Vec<&'p LogicalPlan>, conditions: &mut Vec<&'p Expr>) {
    for side in [&*join.left, &*join.right] {
        match side {
            LogicalPlan::Join(inner) if inner.join_type == JoinType::Inner => flatten(inner, inputs, conditions),
            _ => inputs.push(side),
        }
    }
    conditions.extend(conjuncts(join.filter.as_ref()));
}

fn is_over_pair(condition: &Expr, left: &Flow, right: &Flow) -> bool {
    let (left, right) = (left.schema(), right.schema());
    all_columns(condition, &|name| left.fields().find(name).is_some() || right.fields().find(name).is_some())
}

/// The positions of the two flows to join next. A join on keys goes before any that must try all pairs of rows.
fn best_pair(flows: &[Flow], conditions: &[&Expr]) -> (usize, usize) {
    let firsts = if flows.len() <= FULL_SEARCH_INPUTS_MAX { flows.len() } else { 1 };
    let pairs = (0..firsts).flat_map(|left| (left + 1..flows.len()).map(move |right| (left, right)));
    // With that many inputs, only the conditions that the first takes part in can matter.
    let schema = flows[0].schema();
    let can_matter =
        |condition: &&Expr| firsts > 1 || !all_columns(condition, &|name| schema.fields().find(name).is_none());
    let conditions: Vec<_> = conditions.iter().copied().filter(can_matter).collect();
    let cost = |(left, right): (usize, usize)| {
        let (left, right) = (&flows[left], &flows[right]);
        let usable: Vec<_> =
            conditions.iter().copied().filter(|condition| is_over_pair(condition, left, right)).collect();
        let matching = Matching::new(&usable, left, right);
        ((matching.keys.is_empty(), usable.is_empty()), matching.pairs(left, right))
    };
    let costed = pairs.map(|pair| (cost(pair), pair));
    costed.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map_or((0, 1), |(_, pair)| pair)
}

impl Planning {
    pub(super) async fn inner_joins(&self, join: &Join, needed: &Needed<'_>) -> Result<Flow> {
        let (mut inputs, mut conditions) = (Vec::new(), Vec::new());
        flatten(join, &mut inputs, &mut conditions);
        let of_inputs = needed.clone().and(conditions.iter().copied());
        let mut flows = Vec::with_capacity(inputs.len());
        for input in inputs {
            flows.push(self.lower(input, &of_inputs, None).await?);
        }
        while flows.len() > 1 {
            let (first, second) =
                if self.session.options.use_optimizer { best_pair(&flows, &conditions) } else { (0, 1) };
            let (right, left) = (flows.remove(second), flows.remove(first));
            let usable: Vec<_> =
                conditions.extract_if(.., |condition| is_over_pair(condition, &left, &right)).collect();
            let still_needed = needed.clone().and(conditions.iter().copied());
            flows.insert(first, self.join_pair(left, right, JoinType::Inner, &usable, &still_needed, None)?);
        }
        let (Some(joined), true) = (flows.pop(), conditions.is_empty()) else {
            bail!(INTERNAL_ERROR, "a join condition has no inputs")
        };
        Ok(joined)
    }
}
