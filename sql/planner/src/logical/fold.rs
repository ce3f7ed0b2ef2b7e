//! Fills in parameters and computes whatever is constant, so that scans see `column op literal`.
//!
//! A subquery without outer references is a constant too. One pass notes those that it meets, they run, and the next
//! pass puts their results in. A constant that fails is an error at once only if nothing could have skipped it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, lit};
use drumlin_binder::plan::{self, Captures, Operation, OperationKind, Shared, Subquery, SubqueryKind};
use drumlin_types::{Result, bail};

use super::condition::{normalize, truth};
use super::results::Outcome;
use super::{map_exprs, map_inputs, map_operands, own};
use crate::planning::{Mode, OuterValues, Planning};

/// The most nodes of a WITH query that is copied to several places instead of being run once.
const COPIED_NODES_MAX: usize = 16;

pub(crate) struct Folder<'p> {
    planning: &'p Planning,
    /// The subqueries without outer references, by the address of their plans. Each call is kept so that it stays taken.
    subqueries: HashMap<usize, (Expr, Option<Outcome>)>,
    /// Those of them that are yet to run, in the order in which they were met.
    waiting: Vec<usize>,
    has_run_subqueries: bool,
    saw_correlated: bool,
}

/// Where an expression stands.
#[derive(Clone, Copy)]
struct Place<'o> {
    outer: &'o OuterValues,
    /// Whether it may never be evaluated.
    is_conditional: bool,
}

impl Place<'_> {
    fn conditional(self) -> Self {
        Self { is_conditional: true, ..self }
    }
}

impl<'p> Folder<'p> {
    pub fn new(planning: &'p Planning) -> Self {
        Self {
            planning,
            subqueries: HashMap::new(),
            waiting: Vec::new(),
            has_run_subqueries: false,
            saw_correlated: false,
        }
    }

    pub fn saw_correlated(&self) -> bool {
        self.saw_correlated
    }

    pub fn plan(&mut self, plan: LogicalPlan, outer: &OuterValues) -> Result<LogicalPlan> {
        self.node(plan, Place { outer, is_conditional: self.has_run_subqueries || !outer.is_empty() })
    }

    /// Folds an expression that may be compiled and never evaluated, such as a default.
    pub fn lone_expr(&mut self, expr: Expr) -> Result<Expr> {
        self.expr(expr, Place { outer: &[], is_conditional: true })
    }

    /// Runs the subqueries that the last pass met, and tells whether there were any.
    pub async fn run_subqueries(&mut self) -> Result<bool> {
        let waiting = std::mem::take(&mut self.waiting);
        for address in &waiting {
            if let Some((call, outcome)) = self.subqueries.get_mut(address)
                && let Some((subquery, _)) = Subquery::of(call)
            {
                *outcome = Some(Outcome::of(subquery, self.planning).await?);
            }
        }
        self.has_run_subqueries = true;
        Ok(!waiting.is_empty())
    }

    #[recursive::recursive]
    fn node(&mut self, plan: LogicalPlan, place: Place) -> Result<LogicalPlan> {
        if let Some(Operation { kind: OperationKind::Shared(shared), added, .. }) = Operation::of(&plan)
            && (self.planning.mode == Mode::Explain || is_better_copied(shared))
        {
            let columns = shared.plan.schema().fields().iter().map(|field| plan::column(field));
            return plan::project(self.node(shared.plan.clone(), place)?, columns.zip(added.iter().cloned()).collect());
        }
        let plan = map_inputs(plan, &mut |input| self.node(input, place))?;
        if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
            return map_exprs(plan, &mut |expr| self.expr(expr, place));
        }
        match map_exprs(plan, &mut |condition| Ok(normalize(self.expr(normalize(condition, false), place)?, false)))? {
            LogicalPlan::Filter(filter) if truth(&filter.predicate) == Some(Some(true)) => Ok(own(filter.input)),
            plan => Ok(plan),
        }
    }

    #[recursive::recursive]
    fn expr(&mut self, expr: Expr, place: Place) -> Result<Expr> {
        match expr {
            Expr::Literal(..) => Ok(expr),
            Expr::Column(column) => Ok(Expr::Column(datafusion::common::Column { relation: None, ..column })),
            Expr::Alias(alias) => self.expr(*alias.expr, place),
            Expr::Placeholder(placeholder) => {
                let index = placeholder
                    .id
                    .trim_start_matches('$')
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| number.checked_sub(1));
                match index.and_then(|index| self.planning.parameters.get(index)) {
                    Some(value) => Ok(lit(value.clone())),
                    None => bail!(UNDEFINED_PARAMETER, "there is no parameter {}", placeholder.id),
                }
            }
            Expr::OuterReferenceColumn(ref parameter, _) => Ok(place
                .outer
                .iter()
                .find(|(known, _)| known == parameter)
                .map(|(_, value)| lit(value.clone()))
                .unwrap_or(expr)),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                self.junction(*left, op, *right, place)
            }
            Expr::Case(case) if case.expr.is_none() => self.case(case, place),
            _ if Subquery::of(&expr).is_some() => self.subquery(expr, place),
            _ => {
                let is_lazy = matches!(&expr, Expr::Case(_))
                    || matches!(&expr, Expr::ScalarFunction(call) if call.func.short_circuits());
                let inside = if is_lazy { place.conditional() } else { place };
                let mut is_constant =
                    !matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_)) && !expr.is_volatile_node();
                let expr = map_operands(expr, &mut |operand| {
                    let operand = self.expr(operand, inside)?;
                    is_constant &= matches!(operand, Expr::Literal(..));
                    Ok(operand)
                })?;
                if is_constant { self.compute(expr, place) } else { self.simplify(expr, place) }
            }
        }
    }

    fn compute(&self, constant: Expr, place: Place) -> Result<Expr> {
        match self.planning.session.evaluate(&constant) {
            Ok(value) => Ok(lit(value)),
            Err(_) if place.is_conditional => Ok(constant),
            Err(error) => Err(error),
        }
    }

    /// Lets a function take a better form now that some arguments are known, as `= ANY($1)` becomes an IN list.
    fn simplify(&mut self, expr: Expr, place: Place) -> Result<Expr> {
        let Expr::ScalarFunction(ScalarFunction { func, args }) = expr else { return Ok(expr) };
        static NO_CONTEXT: LazyLock<SimplifyContext> = LazyLock::new(SimplifyContext::default);
        match func.simplify(args, &NO_CONTEXT)? {
            ExprSimplifyResult::Simplified(simpler) => self.expr(simpler, place),
            ExprSimplifyResult::Original(args) => Ok(Expr::ScalarFunction(ScalarFunction { func, args })),
        }
    }

    fn junction(&mut self, left: Expr, op: Operator, right: Expr, place: Place) -> Result<Expr> {
        let decisive = op == Operator::Or;
        let left = self.expr(left, place)?;
        if truth(&left) == Some(Some(decisive)) {
            return Ok(left);
        }
        let right = self.expr(right, place)?;
        Ok(match (truth(&left), truth(&right)) {
            (Some(Some(_)), _) => right,
            (_, Some(Some(known))) if known == decisive => right,
            (_, Some(Some(_))) | (Some(None), Some(None)) => left,
            _ => Expr::BinaryExpr(BinaryExpr::new(Box::new(left), op, Box::new(right))),
        })
    }

    /// Drops the branches that cannot be taken, unfolded.
    fn case(&mut self, case: Case, mut place: Place) -> Result<Expr> {
        let (mut branches, mut dropped) = (Vec::new(), None);
        let mut otherwise = case.else_expr;
        for (when, then) in case.when_then_expr {
            let when = self.expr(*when, place)?;
            match truth(&when) {
                Some(Some(true)) => {
                    otherwise = Some(then);
                    break;
                }
                Some(_) => dropped = Some(then),
                None => {
                    place = place.conditional();
                    branches.push((when, self.expr(*then, place)?));
                }
            }
        }
        let otherwise = otherwise.map(|otherwise| self.expr(*otherwise, place)).transpose()?;
        match (branches.is_empty(), otherwise, dropped) {
            (true, Some(only), _) => Ok(only),
            // Nothing is taken. Only a dropped branch knows the type of the NULL.
            (true, None, Some(then)) => {
                let then = self.expr(*then, place.conditional())?;
                match then.get_type(&datafusion::common::DFSchema::empty()) {
                    Ok(data_type) => plan::null(&data_type),
                    Err(_) => Ok(plan::case(vec![(lit(false), then)], None)),
                }
            }
            (_, otherwise, _) => Ok(plan::case(branches, otherwise)),
        }
    }

    fn subquery(&mut self, call: Expr, place: Place) -> Result<Expr> {
        let call = map_operands(call, &mut |argument| self.expr(argument, place))?;
        let Some((subquery, arguments)) = Subquery::of(&call) else { return Ok(call) };
        if subquery.parameters.is_empty() && subquery.kind != SubqueryKind::Rows {
            return self.constant_subquery(call, place);
        }
        let (mut known, mut captures) = (Vec::new(), Captures::default());
        for (parameter, argument) in Captures::of(subquery, arguments).0 {
            match argument {
                Expr::Literal(value, _) => known.push((parameter, value)),
                _ => captures.0.push((parameter, argument)),
            }
        }
        let inner = self.node(LogicalPlan::clone(&subquery.plan), Place { outer: &known, is_conditional: true })?;
        if captures.is_empty() && subquery.kind != SubqueryKind::Rows {
            return self.constant_subquery(captures.call(subquery.kind, inner), place);
        }
        self.saw_correlated = true;
        Ok(captures.call(subquery.kind, inner))
    }

    fn constant_subquery(&mut self, call: Expr, place: Place) -> Result<Expr> {
        let Some((subquery, arguments)) = Subquery::of(&call) else { return Ok(call) };
        let address = Arc::as_ptr(&subquery.plan).addr();
        match self.subqueries.get(&address) {
            Some((_, Some(outcome))) => self.expr(outcome.expr(arguments.first())?, place),
            Some((_, None)) => Ok(call),
            None => {
                self.subqueries.insert(address, (call.clone(), None));
                self.waiting.push(address);
                Ok(call)
            }
        }
    }
}

/// A copy lets filters and column pruning reach the scans. That is worth doing twice only if the query merely scans.
fn is_better_copied(shared: &Shared) -> bool {
    if shared.materialized == Some(true) && shared.references() != 1 {
        return false;
    }
    if plan::is_volatile(&shared.plan) {
        return false;
    }
    if shared.references() == 1 {
        // An endless recursion under a LIMIT must stream.
        return shared.materialized != Some(true)
            || plan::any_node(&shared.plan, &mut |node| matches!(node, LogicalPlan::RecursiveQuery(_)));
    }
    let mut nodes = 0;
    !plan::any_node(&shared.plan, &mut |node| {
        nodes += 1;
        match node {
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::TableScan(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Join(_) => nodes > COPIED_NODES_MAX,
            _ => true,
        }
    })
}
