//! WITH queries, recursive ones too.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, RecursiveQuery};
use drumlin_functions::Typed;
use drumlin_types::{CastContext, Result, Type, bail, common_type, error};
use sqlparser::ast::{self, CteAsMaterialized, SetExpr, SetOperator};

use super::Output;
use super::set_operation::{check_same_width, keeps_duplicates};
use super::traversal::{Traversal, check_traversable};
use crate::binder::check_length;
use crate::from::rename_columns;
use crate::plan::{self, Operation, OperationKind, Shared};
use crate::scope::Named;
use crate::{Binder, Column, ident_name};

const QUERIES_MAX: usize = 2000;

const MUTUAL_RECURSION: &str = "mutual recursion between WITH items is not implemented";

const NOT_RECURSIVE: &str = "a WITH query with a SEARCH or CYCLE clause must be recursive";

/// A WITH query in scope.
pub(crate) struct Cte {
    name: String,
    columns: Vec<Column>,
    rows: CteRows,
    /// The number of enclosing scopes where it was defined.
    level: usize,
}

enum CteRows {
    Shared(Arc<Shared>),
    /// It depends on an outer query or on a recursion around it, so it is copied to wherever it is used.
    Dependent(Box<LogicalPlan>),
    /// A query of WITH RECURSIVE whose turn has not come.
    Unbound,
    /// A recursive query, in a part that may not refer to it. This says what is wrong with doing so.
    Forbidden(&'static str),
    /// A recursive query, in its recursive term.
    Working {
        work_table: String,
        /// What SEARCH and CYCLE add to its columns.
        added: Vec<Column>,
        /// Their values in the last round, once the term has referred to the query.
        earlier: Option<Vec<Typed>>,
    },
}

impl Binder<'_> {
    /// Puts the queries of a WITH clause in scope for the rest of the statement.
    pub fn with(&mut self, with: &ast::With) -> Result<()> {
        check_length("WITH", with.cte_tables.len(), QUERIES_MAX)?;
        for (index, cte) in with.cte_tables.iter().enumerate() {
            let name = ident_name(&cte.alias.name);
            if with.cte_tables[..index].iter().any(|earlier| ident_name(&earlier.alias.name) == name) {
                let error = error!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once");
                return Err(self.at(cte.alias.name.span.start, error));
            }
        }
        if with.recursive {
            return self.with_recursive(&with.cte_tables);
        }
        for cte in &with.cte_tables {
            let output = self.bind_query(&cte.query)?;
            let cte = self.define(cte, output)?;
            self.ctes.push(cte);
        }
        Ok(())
    }

    /// These may use each other in any order, so one that meets a query that is not bound yet waits for the next round.
    fn with_recursive(&mut self, written: &[ast::Cte]) -> Result<()> {
        let (first, level) = (self.ctes.len(), self.enclosing.len());
        let unbound = |cte: &ast::Cte| Cte {
            name: ident_name(&cte.alias.name),
            columns: Vec::new(),
            rows: CteRows::Unbound,
            level,
        };
        self.ctes.extend(written.iter().map(unbound));
        let mut waiting: Vec<_> = (first..).zip(written).collect();
        while !waiting.is_empty() {
            let (count, mut blocked) = (waiting.len(), None);
            for (own, cte) in std::mem::take(&mut waiting) {
                match self.recursive_query(own, cte) {
                    Ok(output) => {
                        self.ctes[own] = unbound(cte);
                        self.ctes[own] = self.define(cte, output)?;
                    }
                    Err(error) if error.message == MUTUAL_RECURSION => {
                        self.ctes[own] = unbound(cte);
                        waiting.push((own, cte));
                        blocked = Some(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            if let Some(error) = blocked.filter(|_| waiting.len() == count) {
                return Err(error);
            }
        }
        Ok(())
    }

    fn define(&mut self, cte: &ast::Cte, output: Output) -> Result<Cte> {
        let output = self.materialize(output)?;
        let mut columns = output.columns();
        rename_columns(columns.iter_mut().map(|column| &mut column.name), &cte.alias, "WITH query")?;
        let rows = if self.is_dependent(&output.plan) {
            self.checked_depth(&output.plan)?;
            CteRows::Dependent(Box::new(output.plan))
        } else {
            let materialized = cte.materialized.map(|wish| wish == CteAsMaterialized::Materialized);
            CteRows::Shared(self.shared(output.plan, materialized)?)
        };
        Ok(Cte { name: ident_name(&cte.alias.name), columns, rows, level: self.enclosing.len() })
    }

    fn is_dependent(&self, plan: &LogicalPlan) -> bool {
        self.ctes.iter().any(|cte| matches!(cte.rows, CteRows::Working { .. })) || !outer_references(plan).is_empty()
    }

    fn shared(&self, plan: LogicalPlan, materialized: Option<bool>) -> Result<Arc<Shared>> {
        let depth = self.checked_depth(&plan)?;
        Ok(Arc::new(Shared::new(plan, materialized, depth)))
    }

    /// A stand-in for `plan` whose copies all give the rows of a single run.
    pub(super) fn share(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.is_dependent(&plan) {
            return Ok(plan);
        }
        let fields = plan::columns_of(&plan).collect();
        Operation::plan(OperationKind::Shared(self.shared(plan, Some(true))?), Vec::new(), None, fields)
    }

    /// The rows of the WITH query called `name`, if there is one.
    pub(crate) fn cte_reference(&mut self, name: &str) -> Result<Option<Output>> {
        let Some(index) = self.ctes.iter().rposition(|cte| cte.name == name) else { return Ok(None) };
        let (columns, level) = (self.ctes[index].columns.clone(), self.ctes[index].level);
        let added =
            if let CteRows::Working { added, .. } = &self.ctes[index].rows { added.clone() } else { Vec::new() };
        let fields = self.new_fields(&[&columns[..], &added].concat());
        let in_subquery =
            self.enclosing[level.min(self.enclosing.len())..].iter().any(|enclosing| enclosing.is_expression);
        let plan = match &mut self.ctes[index].rows {
            CteRows::Shared(shared) => {
                shared.add_reference();
                Operation::plan(OperationKind::Shared(Arc::clone(shared)), Vec::new(), None, fields)?
            }
            CteRows::Dependent(plan) => {
                let plan = LogicalPlan::clone(plan);
                outer_references(&plan).iter().for_each(|parameter| self.pass_inward(level, parameter));
                let results = plan.schema().fields().iter().map(|field| plan::column(field)).zip(fields).collect();
                plan::project(plan, results)?
            }
            CteRows::Unbound => bail!(FEATURE_NOT_SUPPORTED, "{MUTUAL_RECURSION}"),
            CteRows::Forbidden(problem) => {
                bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" {problem}")
            }
            CteRows::Working { .. } if in_subquery => {
                bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear within a subquery")
            }
            CteRows::Working { earlier: Some(_), .. } => {
                bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear more than once")
            }
            CteRows::Working { work_table, earlier, .. } => {
                let values =
                    added.iter().zip(&fields[columns.len()..]).map(|(column, field)| Named::of(column, field).value);
                *earlier = Some(values.collect());
                Operation::plan(OperationKind::WorkTable(work_table.clone()), Vec::new(), None, fields)?
            }
        };
        Ok(Some(Output::of(plan, &columns)))
    }

    /// A query of WITH RECURSIVE, which need not refer to itself.
    fn recursive_query(&mut self, own: usize, cte: &ast::Cte) -> Result<Output> {
        self.ctes[own].rows =
            CteRows::Forbidden("must be in the second branch of a UNION that has no ORDER BY or LIMIT");
        let mut query = &*cte.query;
        let traversals = self.traversals(query)?;
        if let (SetExpr::Query(inner), false) = (&*query.body, traversals.is_empty()) {
            query = inner;
        }
        let has_tail =
            |query: &ast::Query| query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
        while let (SetExpr::Query(inner), None, false) = (&*query.body, &query.with, has_tail(query)) {
            query = inner;
        }
        match &*query.body {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } if !has_tail(query) => {
                let all = keeps_duplicates(*set_quantifier)?;
                self.in_scope_of(query.with.as_ref(), |binder| {
                    binder.recursive_union(own, &cte.alias, left, right, all, &traversals)
                })
            }
            _ if !traversals.is_empty() => bail!(SYNTAX_ERROR, "{NOT_RECURSIVE}"),
            _ => self.bind_query(query),
        }
    }

    fn recursive_union(
        &mut self,
        own: usize,
        alias: &ast::TableAlias,
        first: &SetExpr,
        next: &SetExpr,
        all: bool,
        traversals: &[Traversal],
    ) -> Result<Output> {
        self.ctes[own].rows = CteRows::Forbidden("must not appear within its non-recursive term");
        let first = self.bind_body(first)?;
        let mut columns = first.columns();
        rename_columns(columns.iter_mut().map(|column| &mut column.name), alias, "WITH query")?;
        // Later rounds may outgrow the modifiers of the first.
        columns
            .iter_mut()
            .for_each(|column| column.ty = if column.ty == Type::Unknown { Type::Text } else { column.ty.base() });

        let work_table = self.new_field(&ident_name(&alias.name), arrow::datatypes::DataType::Null).name().clone();
        let first = self.traverse(traversals, first, &columns, None)?;
        let added = first.columns().split_off(columns.len());
        self.ctes[own].columns = columns.clone();
        self.ctes[own].rows = CteRows::Working { work_table: work_table.clone(), added: added.clone(), earlier: None };
        let next = self.bind_body(next)?;
        let CteRows::Working { earlier: Some(earlier), .. } = &self.ctes[own].rows else {
            return if added.is_empty() {
                self.union(vec![first, next], all)
            } else {
                Err(error!(SYNTAX_ERROR, "{NOT_RECURSIVE}"))
            };
        };
        check_same_width(columns.len(), next.items.len(), "UNION")?;
        check_recursive_term(&next, &columns, &self.ctes[own].name)?;
        check_traversable(&next.plan, earlier)?;
        let next = self.traverse(traversals, next, &columns, Some(&earlier.clone()))?;
        columns.extend(added);

        let mut fields = self.new_fields(&columns);
        let mut keys = Vec::new();
        for (column, field) in columns.iter().zip(&mut fields).filter(|(column, _)| !all && column.ty.needs_key()) {
            *field = plan::with_separate_key(field);
            let key = drumlin_functions::key(Named::of(column, field).value)?;
            keys.push((key, self.new_field("key", column.ty.key_type().arrow())));
        }
        let mut term = |Output { plan, items }: Output| -> Result<Arc<LogicalPlan>> {
            let mut results = Vec::new();
            for ((item, column), field) in items.into_iter().zip(&columns).zip(&fields) {
                results.push((self.cast(item.value, &column.ty, CastContext::Assignment)?.expr, Arc::clone(field)));
            }
            let rows = plan::project(plan, results)?;
            Ok(Arc::new(plan::extend(rows, keys.clone())?))
        };
        let (static_term, recursive_term) = (term(first)?, term(next)?);
        let schema = Arc::clone(static_term.schema());
        let query = RecursiveQuery { name: work_table, static_term, recursive_term, is_distinct: !all, schema };
        Ok(Output::of(LogicalPlan::RecursiveQuery(query), &columns))
    }
}

fn check_recursive_term(term: &Output, columns: &[Column], name: &str) -> Result<()> {
    for ((item, column), number) in term.items.iter().zip(columns).zip(1..) {
        let overall = common_type("UNION", &[column.ty.clone(), item.value.ty.clone()])?.base();
        if overall != column.ty {
            let (first, overall) = (column.ty.name(), overall.name());
            let error = error!(
                DATATYPE_MISMATCH,
                "recursive query \"{name}\" column {number} has type {first} in non-recursive term but type {overall} overall"
            );
            return Err(error.with_hint("Cast the output of the non-recursive term to the correct type."));
        }
    }
    let is_work_table =
        |node: &LogicalPlan| matches!(Operation::of(node), Some(Operation { kind: OperationKind::WorkTable(_), .. }));
    let reads_itself = |plan: &LogicalPlan| plan::any_node(plan, &mut |node| is_work_table(node));
    let aggregates_itself = |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() && reads_itself(node));
    if plan::any_node(&term.plan, &mut |node| aggregates_itself(node)) {
        bail!(INVALID_RECURSION, "aggregate functions are not allowed in a recursive query's recursive term");
    }
    let makes_itself_optional = |node: &LogicalPlan| match node {
        LogicalPlan::Join(
            Join { join_type: JoinType::Left, right: optional, .. }
            | Join { join_type: JoinType::Right, left: optional, .. },
        ) => reads_itself(optional),
        LogicalPlan::Join(Join { join_type: JoinType::Full, .. }) => reads_itself(node),
        _ => false,
    };
    if plan::any_node(&term.plan, &mut |node| makes_itself_optional(node)) {
        bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear within an outer join");
    }
    Ok(())
}

/// The parameters of enclosing subqueries that `plan` uses.
fn outer_references(plan: &LogicalPlan) -> Vec<FieldRef> {
    let mut parameters = Vec::new();
    plan::any_expr(plan, &mut |part| {
        if let Expr::OuterReferenceColumn(parameter, _) = part {
            parameters.push(Arc::clone(parameter));
        }
        false
    });
    parameters
}
