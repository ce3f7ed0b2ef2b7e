//! Joins.

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, lit};
use drumlin_functions::{self as functions, Typed};
use drumlin_types::{Result, bail};
use sqlparser::ast::{self, JoinConstraint, JoinOperator};

use super::FromStart;
use crate::expr::{Clause, Context};
use crate::plan::{self, Captures, Operation, OperationKind, SubqueryKind};
use crate::scope::{Enclosing, Named, Scope, ScopeTable};
use crate::{Binder, Rows, ident_name, object_name};

/// The inputs of a join, and what the right one takes from the left.
pub(super) struct Sides {
    left: Rows,
    right: Rows,
    captures: Captures,
}

impl Binder<'_> {
    pub(super) fn joined_tables(&mut self, item: &ast::TableWithJoins, start: FromStart) -> Result<Rows> {
        self.nested(item.joins.len(), |binder| {
            let mut rows = binder.factor(&item.relation, start)?;
            for join in &item.joins {
                if let JoinOperator::ArrayJoin | JoinOperator::InnerArrayJoin | JoinOperator::LeftArrayJoin =
                    join.join_operator
                {
                    rows = binder.array_join_clause(
                        rows,
                        &join.relation,
                        join.join_operator == JoinOperator::LeftArrayJoin,
                    )?;
                    continue;
                }
                let (kind, constraint) = join_kind(&join.join_operator)?;
                let sides = binder.beside(rows, |binder| binder.factor(&join.relation, start))?;
                rows = binder.join_sides(sides, kind, constraint)?;
            }
            Ok(rows)
        })
    }

    /// Binds the right side of a join with `left`.
    pub(super) fn beside(&mut self, left: Rows, bind: impl FnOnce(&mut Self) -> Result<Rows>) -> Result<Sides> {
        let (right, Enclosing { scope, mut captures, .. }) =
            self.enclosed(Enclosing::earlier_items(left.scope), bind)?;
        // Values that only pass through to the right side do not tie it to the left.
        if !captures.0.iter().any(|(_, outer)| outer.any_column_refs()) {
            captures = Captures::default();
        }
        Ok(Sides { left: Rows { plan: left.plan, scope }, right, captures })
    }

    pub(crate) fn join_on(&mut self, left: Rows, right: Rows, kind: JoinType, on: Option<&ast::Expr>) -> Result<Rows> {
        let constraint = on.cloned().map_or(JoinConstraint::None, JoinConstraint::On);
        self.join_sides(Sides { left, right, captures: Captures::default() }, kind, &constraint)
    }

    pub(super) fn join_sides(&mut self, sides: Sides, kind: JoinType, constraint: &JoinConstraint) -> Result<Rows> {
        let Sides { mut left, mut right, mut captures } = sides;
        if matches!(kind, JoinType::Right | JoinType::Full) {
            if !captures.is_empty() {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "the combining JOIN type must be INNER or LEFT for a LATERAL reference"
                );
            }
            left = self.made_optional(left)?;
        }
        if matches!(kind, JoinType::Left | JoinType::Full) {
            right = self.made_optional(right)?;
        }
        let (scope, conditions) = self.join_scope(left.scope, right.scope, kind, constraint)?;
        if captures.is_empty() {
            return Ok(Rows { plan: plan::join(left.plan, right.plan, kind, conditions, None)?, scope });
        }
        let added = plan::columns_of(&right.plan).collect();
        let keep_empty = kind == JoinType::Left;
        let (inside, above) = if keep_empty { (conditions, Vec::new()) } else { (Vec::new(), conditions) };
        let inside = inside
            .into_iter()
            .map(|condition| captures.enclose(condition, left.plan.schema()))
            .collect::<Result<_>>()?;
        let subquery = captures.call(SubqueryKind::Rows, plan::filter(right.plan, inside)?);
        let joined = Operation::plan(OperationKind::Lateral { keep_empty }, vec![subquery], Some(left.plan), added)?;
        Ok(Rows { plan: plan::filter(joined, above)?, scope })
    }

    /// Prepares the nullable side of an outer join, where a whole row must be NULL and not a row of NULLs.
    fn made_optional(&mut self, Rows { plan, mut scope }: Rows) -> Result<Rows> {
        let presence = self.new_field("present", DataType::Boolean);
        for table in &mut scope.tables {
            table.presence.get_or_insert_with(|| plan::column(&presence));
        }
        Ok(Rows { plan: plan::extend(plan, vec![(lit(true), presence)])?, scope })
    }

    /// The names after a join, and its conditions.
    fn join_scope(
        &mut self,
        mut left: Scope,
        right: Scope,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<(Scope, Vec<Expr>)> {
        let names_of = |names: &[ast::ObjectName]| -> Result<Vec<String>> {
            names.iter().map(|name| Ok(object_name(name)?.join("."))).collect()
        };
        match constraint {
            JoinConstraint::None => left.append(right).map(|()| (left, Vec::new())),
            JoinConstraint::On(on) => {
                left.append(right)?;
                let condition =
                    self.bind_condition(on, Context::new(&left, Clause::plain("JOIN conditions")), "JOIN/ON")?;
                Ok((left, vec![condition]))
            }
            JoinConstraint::Using(names) => self.merge_columns(left, right, kind, &names_of(names)?, None),
            JoinConstraint::UsingAlias(names, alias) => {
                self.merge_columns(left, right, kind, &names_of(names)?, Some(alias))
            }
            JoinConstraint::Natural => {
                let is_common = |column: &&Named| right.all_columns().any(|other| other.name == column.name);
                let names: Vec<_> = left.all_columns().filter(is_common).map(|column| column.name.clone()).collect();
                self.merge_columns(left, right, kind, &names, None)
            }
        }
    }

    /// USING: each named pair of columns is compared, and appears once, first.
    fn merge_columns(
        &mut self,
        mut left: Scope,
        right: Scope,
        kind: JoinType,
        names: &[String],
        alias: Option<&ast::Ident>,
    ) -> Result<(Scope, Vec<Expr>)> {
        let (mut merged, mut conditions) = (Vec::<Named>::new(), Vec::new());
        for name in names {
            if merged.iter().any(|column| column.name == *name) {
                bail!(DUPLICATE_COLUMN, "column name \"{name}\" appears more than once in USING clause");
            }
            let pair = vec![using_column(&left, name, "left")?, using_column(&right, name, "right")?];
            let (mut unified, ty) = self.unify("JOIN/USING", pair.clone())?;
            conditions.push(functions::operator("=", pair)?.expr);
            let value = match kind {
                JoinType::Full => functions::scalar(
                    "coalesce",
                    unified.into_iter().map(|side| Typed::new(side, ty.clone())).collect::<Vec<_>>(),
                )?,
                _ => Typed::new(unified.swap_remove(usize::from(kind == JoinType::Right)), ty),
            };
            merged.push(Named { name: name.clone(), value });
        }
        left.append(right)?;
        let others: Vec<_> = left.all_columns().filter(|column| !names.contains(&column.name)).cloned().collect();
        if let Some(alias) = alias {
            left.append(Scope::of(ScopeTable::new(ident_name(alias), merged.clone())))?;
        }
        left.columns = vec![merged.into(), others.into()];
        Ok((left, conditions))
    }
}

fn using_column(scope: &Scope, name: &str, side: &str) -> Result<Typed> {
    let mut found = scope.all_columns().filter(|column| column.name == name);
    match (found.next(), found.next()) {
        (Some(column), None) => Ok(column.value.clone()),
        (None, _) => {
            bail!(UNDEFINED_COLUMN, "column \"{name}\" specified in USING clause does not exist in {side} table")
        }
        _ => bail!(AMBIGUOUS_COLUMN, "common column name \"{name}\" appears more than once in {side} table"),
    }
}

fn join_kind(operator: &JoinOperator) -> Result<(JoinType, &JoinConstraint)> {
    let (kind, constraint) = match operator {
        JoinOperator::CrossJoin(constraint @ JoinConstraint::None) => return Ok((JoinType::Inner, constraint)),
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (JoinType::Inner, constraint),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinType::Left, constraint),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (JoinType::Right, constraint),
        JoinOperator::FullOuter(constraint) => (JoinType::Full, constraint),
        _ => bail!(FEATURE_NOT_SUPPORTED, "this kind of join is not supported"),
    };
    if *constraint == JoinConstraint::None {
        bail!(SYNTAX_ERROR, "a JOIN needs ON or USING");
    }
    Ok((kind, constraint))
}
