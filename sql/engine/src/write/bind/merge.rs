//! MERGE: a join of the source with the target, in which each row takes the first WHEN clause that fits it.

use arrow::datatypes::DataType;
use datafusion::common::{JoinType, ScalarValue};
use datafusion::logical_expr::{Case, Expr, lit};
use drumlin_binder::{Column, Rows, plan};
use drumlin_catalog::Privileges;
use drumlin_types::{Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{self, MergeAction, MergeClauseKind, MergeInsertKind, MergeUpdateKind, OutputClause};

use super::target::{Assignments, Target, assigned, is_default};
use super::{WriteBinder, refuse};
use crate::write::steps::{Action, Effect, Modify, Step, stored_positions};

/// The function that tells RETURNING what was done to a row.
const ACTION: &str = "merge_action";

/// Which sides of the join a row has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sides {
    Both,
    Source,
    Target,
}

struct Clause {
    sides: Sides,
    condition: Option<Expr>,
    /// `None` for DO NOTHING.
    effect: Option<Effect>,
    assignments: Assignments,
}

fn sides_of(clause: &ast::MergeClause) -> Sides {
    match clause.clause_kind {
        MergeClauseKind::Matched => Sides::Both,
        MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => Sides::Source,
        MergeClauseKind::NotMatchedBySource => Sides::Target,
    }
}

fn case(branches: impl Iterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.map(|(when, then)| (Box::new(when), Box::new(then))).collect_vec();
    if branches.is_empty() { otherwise } else { Expr::Case(Case::new(None, branches, Some(Box::new(otherwise)))) }
}

impl WriteBinder<'_> {
    pub(super) fn merge(&mut self, merge: &ast::Merge) -> Result<Step> {
        refuse("MERGE", &[(matches!(merge.output, Some(OutputClause::Output { .. })), "OUTPUT")])?;
        if merge.clauses.is_empty() {
            bail!(SYNTAX_ERROR, "MERGE needs a WHEN clause");
        }
        let target = Target::of(self.scope, &merge.table)?;
        let (stored, columns) = target.scan(&mut self.binder)?;
        let source = self.binder.from(&[ast::TableWithJoins { relation: merge.source.clone(), joins: vec![] }])?;
        let (source, source_mark) = self.add_column(source, lit(true), DataType::Boolean)?;
        let has = |sides| merge.clauses.iter().any(|clause| sides_of(clause) == sides);
        let kind = match (has(Sides::Source), has(Sides::Target)) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let joined = self.binder.join(source.clone(), stored.clone(), kind, Some(&merge.on))?;

        let mut clauses: Vec<Clause> = vec![];
        for clause in &merge.clauses {
            let sides = sides_of(clause);
            if clauses.iter().any(|earlier| earlier.sides == sides && earlier.condition.is_none()) {
                bail!(SYNTAX_ERROR, "unreachable WHEN clause specified after unconditional WHEN clause");
            }
            let rows = match sides {
                Sides::Both => &joined,
                Sides::Source => &source,
                Sides::Target => &stored,
            };
            clauses.push(self.merge_clause(&target, rows, clause)?);
        }
        let read = clauses
            .iter()
            .flat_map(|clause| clause.assignments.iter().map(|(_, value)| value).chain(&clause.condition));
        target.require_reads(self.scope, &columns, &[joined.plan()], &read.collect_vec())?;

        let address = columns[target.table.columns.len()].clone();
        let choice = choose_clause(&clauses, &address, &source_mark);
        let (rows, chosen) = self.add_column(joined, choice, DataType::Int32)?;
        let acting = plan::filter(rows.plan().clone(), vec![chosen.clone().gt_eq(lit(0))])?;
        let by_clause = |value: &dyn Fn(&Clause) -> Option<Expr>, otherwise| {
            let numbered = clauses.iter().zip(0_i32..);
            case(
                numbered.filter_map(|(clause, number)| Some((chosen.clone().eq(lit(number)), value(clause)?))),
                otherwise,
            )
        };
        let positions = stored_positions(&target.table);
        let effect = by_clause(&|clause| clause.effect.map(|effect| lit(effect as i16)), lit(Effect::Delete as i16));
        let value =
            |&position: &usize| by_clause(&|clause| assigned(&clause.assignments, position), columns[position].clone());
        let outputs = [address, effect].into_iter().chain(positions.iter().map(value)).collect();

        let mut rows = rows.with_plan(acting);
        let mut items = None;
        if let Some(OutputClause::Returning { select_items, .. }) = &merge.output {
            let name = |effect| lit(ScalarValue::Utf8View(Some(Effect::verb(effect).to_owned())));
            let action = by_clause(&|clause| clause.effect.map(name), name(Effect::Delete));
            let (extended, action) = self.add_column(rows, action, Type::Text.arrow())?;
            rows = extended.with_qualifier(ACTION, &[Column::new(ACTION, Type::Text)], &[action]);
            items = Some(select_items.iter().cloned().map(with_action_as_column).collect_vec());
        }
        let (plan, returning) = self.modify_plan(&target, rows, &columns, outputs, items.as_deref())?;
        let assigned = clauses.iter().flat_map(|clause| &clause.assignments).map(|(position, _)| *position).collect();
        let modify =
            Modify { table: target.table, plan, positions, only_row: None, assigned, refuses_repeats: true, returning };
        Ok(self.writing_step("MERGE", Action::Modify(modify)))
    }

    /// Adds a column that no name refers to.
    fn add_column(&mut self, rows: Rows, value: Expr, data_type: DataType) -> Result<(Rows, Expr)> {
        let field = plan::field(format!("#merge{}", self.new_slot()), data_type);
        let extended = plan::extend(rows.plan().clone(), vec![(value, field.clone())])?;
        Ok((rows.with_plan(extended), plan::column(&field)))
    }

    fn merge_clause(&mut self, target: &Target, rows: &Rows, clause: &ast::MergeClause) -> Result<Clause> {
        let sides = sides_of(clause);
        let condition = clause.predicate.as_ref().map(|condition| self.binder.condition(rows, condition, "WHEN"));
        let condition = condition.transpose()?.map(|condition| condition.expr);
        let (effect, assignments) = match &clause.action {
            MergeAction::DoNothing { .. } => (None, vec![]),
            MergeAction::Delete { .. } if sides != Sides::Source => {
                self.scope.require(&target.table.relation, Privileges::DELETE)?;
                (Some(Effect::Delete), vec![])
            }
            MergeAction::Update(ast::MergeUpdateExpr {
                kind: MergeUpdateKind::Set(list),
                update_predicate: None,
                delete_predicate: None,
                ..
            }) if sides != Sides::Source => {
                (Some(Effect::Update), target.assignments(self.scope, &mut self.binder, rows, list)?)
            }
            MergeAction::Insert(ast::MergeInsertExpr {
                columns,
                kind: MergeInsertKind::Values(values),
                insert_predicate: None,
                ..
            }) if sides == Sides::Source && values.rows.len() == 1 => {
                (Some(Effect::Insert), self.merge_insert(target, rows, columns, &values.rows[0])?)
            }
            action => bail!(SYNTAX_ERROR, "WHEN {} cannot be followed by {action}", clause.clause_kind),
        };
        Ok(Clause { sides, condition, effect, assignments })
    }

    /// A value for every column.
    fn merge_insert(
        &mut self,
        target: &Target,
        rows: &Rows,
        names: &[ast::ObjectName],
        values: &[ast::Expr],
    ) -> Result<Assignments> {
        let mut positions = target.positions(names)?;
        if values.len() > positions.len() || values.len() < names.len() {
            bail!(SYNTAX_ERROR, "INSERT has {} expressions for {} target columns", values.len(), positions.len());
        }
        positions.truncate(values.len());
        self.scope.require_columns(&target.table.relation, Privileges::INSERT, &positions)?;
        let mut assignments = vec![];
        for (position, column) in target.table.columns.iter().enumerate() {
            let given = positions.iter().zip(values).find(|(given, value)| **given == position && !is_default(value));
            let value = match given {
                Some((_, value)) => {
                    target.require_insertable(position, false)?;
                    let value = self.binder.expr(rows, value, "VALUES")?;
                    self.binder.assign(value, column)?
                }
                None => target.default(position)?,
            };
            assignments.push((position, value.expr));
        }
        Ok(assignments)
    }
}

fn with_action_as_column(mut item: ast::SelectItem) -> ast::SelectItem {
    if let ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } = &mut item
        && expr.to_string().eq_ignore_ascii_case(&format!("{ACTION}()"))
    {
        *expr = ast::Expr::CompoundIdentifier(vec![ACTION.into(), ACTION.into()]);
    }
    item
}

/// The number of the first clause that fits a row, or -1 if there is none or it does nothing.
fn choose_clause(clauses: &[Clause], address: &Expr, source_mark: &Expr) -> Expr {
    let among = |sides| {
        let numbered = clauses.iter().zip(0_i32..).filter(|(clause, _)| clause.sides == sides);
        let branches = numbered.map(|(clause, number)| {
            (clause.condition.clone().unwrap_or(lit(true)), lit(if clause.effect.is_some() { number } else { -1 }))
        });
        case(branches, lit(-1))
    };
    let unmatched =
        [(address.clone().is_null(), among(Sides::Source)), (source_mark.clone().is_null(), among(Sides::Target))];
    case(unmatched.into_iter(), among(Sides::Both))
}
