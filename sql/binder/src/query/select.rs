//! One SELECT: binds every clause over FROM, and then stacks the plan nodes in the order in which SQL evaluates them.

use std::cell::RefCell;

use datafusion::logical_expr::Expr;
use drumlin_types::{Result, bail};
use sqlparser::ast::{self, Distinct, SelectFlavor};

use super::Output;
use super::lift::returns_set;
use super::ordering::{SortItem, Tail, Targets};
use crate::expr::{Clause, Context, check_window_definitions};
use crate::plan::{self, Operation, OperationKind};
use crate::{Binder, Rows};

const WHERE: Clause = Clause::plain("WHERE");
const HAVING: Clause = Clause { aggregates: true, ..Clause::plain("HAVING") };
const QUALIFY: Clause = Clause { aggregates: true, windows: true, ..Clause::plain("QUALIFY") };

impl Binder<'_> {
    pub(super) fn bind_select(&mut self, select: &ast::Select, tail: &Tail) -> Result<Output> {
        check_supported(select)?;
        check_window_definitions(&select.named_window)?;
        let Rows { mut plan, scope } = self.from(&select.from)?;
        let (array_joins, subqueries) = (RefCell::default(), RefCell::default());
        let has_keys =
            select.distinct.is_some() || select.group_by != ast::GroupByExpr::Expressions(Vec::new(), Vec::new());
        let context = Context {
            windows: &select.named_window,
            array_joins: Some(&array_joins),
            subqueries: has_keys.then_some(&subqueries),
            ..Context::new(&scope, Clause::SELECT)
        };

        let mut targets = Targets::new(self.select_list(&select.projection, context)?);
        let conditions = self.conditions(
            select.prewhere.iter().chain(&select.selection),
            Context { subqueries: None, clause: WHERE, ..context },
        )?;
        let mut having = self.conditions(&select.having, context.with_clause(HAVING))?;
        let mut qualify = self.conditions(&select.qualify, context.with_clause(QUALIFY))?;
        let order = self.sort_items(tail.order_by, &mut targets, context)?;
        let mut grouping = self.grouping_of(&select.group_by, &mut targets, context)?;
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => self.target_indexes(keys, "DISTINCT ON", &mut targets, context)?,
            _ => Vec::new(),
        };
        let limit_by = self.target_indexes(tail.limit_by, "LIMIT BY", &mut targets, context)?;
        check_distinct_order(select.distinct.as_ref(), &distinct_on, &order, &targets)?;

        for (list, item) in array_joins.take() {
            let kind = OperationKind::Expand { ordinality: false, keep_empty: false };
            plan = Operation::plan(kind, vec![list], Some(plan), vec![item])?;
        }
        plan = plan::filter(plan, conditions)?;

        let mut above: Vec<&mut Expr> = targets.exprs().chain(&mut having).chain(&mut qualify).collect();
        if !grouping.is_absent()
            || select.having.is_some()
            || above.iter().any(|expr| super::grouping::needs_groups(expr))
        {
            plan = self.lift_set_returning(plan, &mut grouping.exprs().collect::<Vec<_>>(), &mut above)?;
            plan = self.group(plan, grouping, &scope, &mut above)?;
        }
        plan = plan::filter(plan, having)?;
        plan = self.lift_windows(plan, &mut targets.exprs().chain(&mut qualify).collect::<Vec<_>>())?;
        plan = plan::filter(plan, qualify)?;

        // Sets that do not decide which rows DISTINCT ON keeps are expanded for the kept rows.
        let mut deciding = distinct_on.iter().copied().chain(order.iter().map(|item| item.target));
        if distinct_on.is_empty() || deciding.any(|target| returns_set(&targets.items[target].value.expr)) {
            plan = self.lift_set_returning(plan, &mut targets.exprs().collect::<Vec<_>>(), &mut [])?;
        }
        match &select.distinct {
            Some(Distinct::Distinct) => plan = self.distinct(plan, &mut targets.items)?,
            Some(Distinct::On(_)) => {
                plan = self.first_of_each(plan, &distinct_on, &order, &mut targets)?;
                plan = self.lift_set_returning(plan, &mut targets.exprs().collect::<Vec<_>>(), &mut [])?;
            }
            Some(Distinct::All) | None => {}
        }
        self.order_and_limit(plan, targets, &order, &limit_by, tail)
    }

    fn conditions<'q>(
        &mut self,
        written: impl IntoIterator<Item = &'q ast::Expr>,
        context: Context,
    ) -> Result<Vec<Expr>> {
        written.into_iter().map(|condition| self.bind_condition(condition, context, context.clause.name)).collect()
    }
}

fn check_distinct_order(
    distinct: Option<&Distinct>,
    on: &[usize],
    order: &[SortItem],
    targets: &Targets,
) -> Result<()> {
    match distinct {
        Some(Distinct::Distinct) if targets.has_hidden() => {
            bail!(INVALID_COLUMN_REFERENCE, "for SELECT DISTINCT, ORDER BY expressions must appear in select list")
        }
        Some(Distinct::On(_)) => {
            let leading: Vec<_> =
                order.iter().map(|item| item.target).take_while(|target| on.contains(target)).collect();
            if leading.len() < order.len() && !on.iter().all(|target| leading.contains(target)) {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "SELECT DISTINCT ON expressions must match initial ORDER BY expressions"
                );
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Refuses the clauses of other dialects. Optimizer hints are comments.
fn check_supported(select: &ast::Select) -> Result<()> {
    let clauses = [
        (select.into.is_some(), "SELECT ... INTO"),
        (select.top.is_some(), "TOP"),
        (select.select_modifiers.is_some(), "a SELECT modifier"),
        (select.exclude.is_some(), "EXCLUDE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (select.value_table_mode.is_some(), "SELECT AS"),
        (select.flavor == SelectFlavor::FromFirstNoSelect, "FROM without SELECT"),
    ];
    super::ordering::refuse_any(&clauses)
}
