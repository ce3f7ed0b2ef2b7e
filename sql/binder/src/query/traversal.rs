//! SEARCH and CYCLE: columns that a recursive query adds to each row, computed from the row that it came from.

use datafusion::logical_expr::LogicalPlan;
use drumlin_functions::{self as functions, Quantifier, Typed};
use drumlin_types::{Result, bail, error};
use sqlparser::ast::{self, OrderByKind};

use super::Output;
use crate::expr::{Clause, Context, fields_of};
use crate::names::marker_arguments;
use crate::scope::{Named, Scope};
use crate::{Binder, Column, ident_name, plan};

/// One clause. The parser passes it on as an item of ORDER BY, which a recursive query cannot otherwise have.
pub(super) struct Traversal {
    kind: Kind,
    keys: Vec<String>,
    /// The columns that it adds.
    names: Vec<String>,
}

enum Kind {
    DepthFirst,
    BreadthFirst,
    /// With the marks for a row that closes a cycle, and for any other.
    Cycle(Box<[Typed; 2]>),
}

fn names(written: &[&ast::Expr]) -> Result<Vec<String>> {
    let name = |expr: &&ast::Expr| match expr {
        ast::Expr::Identifier(name) => Ok(ident_name(name)),
        _ => bail!(SYNTAX_ERROR, "syntax error at or near \"{expr}\""),
    };
    written.iter().map(name).collect()
}

impl Binder<'_> {
    pub(super) fn traversals(&mut self, query: &ast::Query) -> Result<Vec<Traversal>> {
        let Some(ast::OrderBy { kind: OrderByKind::Expressions(items), .. }) = &query.order_by else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        for item in items {
            for (name, kind) in [("search depth", Kind::DepthFirst), ("search breadth", Kind::BreadthFirst)] {
                if let Some([keys @ .., added]) = marker_arguments(&item.expr, name).as_deref() {
                    found.push(Traversal { kind, keys: names(keys)?, names: names(&[added])? });
                }
            }
            if let Some([keys @ .., mark, closed, open, path]) = marker_arguments(&item.expr, "cycle clause").as_deref()
            {
                let marks = self.bind_all([*closed, *open], Context::new(&Scope::default(), Clause::plain("CYCLE")))?;
                let (marks, ty) = self.unify("CYCLE", marks)?;
                let marks = functions::unpack(marks.into_iter().map(|mark| Typed::new(mark, ty.clone())).collect())?;
                found.push(Traversal {
                    kind: Kind::Cycle(Box::new(marks)),
                    keys: names(keys)?,
                    names: names(&[mark, path])?,
                });
            }
        }
        Ok(found)
    }

    /// Adds the clauses' columns to a term whose own are `columns`. `earlier` holds those that the last round added.
    pub(super) fn traverse(
        &mut self,
        traversals: &[Traversal],
        Output { mut plan, mut items }: Output,
        columns: &[Column],
        mut earlier: Option<&[Typed]>,
    ) -> Result<Output> {
        for Traversal { kind, keys, names } in traversals {
            let mut key = |name: &String| {
                let position = columns.iter().position(|column| column.name == *name);
                let position =
                    position.ok_or_else(|| error!(SYNTAX_ERROR, "column \"{name}\" not in WITH query column list"))?;
                self.assign(items[position].value.clone(), &columns[position])
            };
            let keys: Vec<_> = keys.iter().map(&mut key).collect::<Result<_>>()?;
            let before = earlier.as_mut().and_then(|earlier| earlier.split_off(..names.len())).unwrap_or_default();
            let row = functions::row(keys.clone())?;
            let path = |before: Option<&Typed>| match before {
                Some(path) => functions::scalar("array_append", [path.clone(), row.clone()]),
                None => functions::array(vec![row.clone()]),
            };
            let values = match (kind, before) {
                (Kind::DepthFirst, _) => vec![path(before.first())?],
                (Kind::BreadthFirst, _) => {
                    let depth = match before.first() {
                        Some(order) => {
                            functions::operator("+", [fields_of(order)?.swap_remove(0).value, Typed::int8(1)])?
                        }
                        None => Typed::int8(0),
                    };
                    vec![functions::row([vec![depth], keys].concat())?]
                }
                (Kind::Cycle(marks), [mark, before]) => {
                    let [closed, open] = *marks.clone();
                    plan = plan::filter(plan, vec![functions::operator("<>", [mark.clone(), closed.clone()])?.expr])?;
                    let is_repeated = functions::quantified(row.clone(), "=", Quantifier::Any, before.clone())?;
                    let mark = plan::case(vec![(is_repeated.expr, closed.expr)], Some(open.expr));
                    vec![Typed::new(mark, open.ty), path(Some(before))?]
                }
                (Kind::Cycle(marks), _) => vec![marks[1].clone(), path(None)?],
            };
            items.extend(names.iter().cloned().zip(values).map(|(name, value)| Named { name, value }));
        }
        Ok(Output { plan, items })
    }
}

/// Checks that the columns `earlier` of the work table get as far as the select list of the recursive term.
pub(super) fn check_traversable(term: &LogicalPlan, earlier: &[Typed]) -> Result<()> {
    if !earlier.iter().flat_map(|value| value.expr.column_refs()).all(|column| term.schema().has_column(column)) {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "with a SEARCH or CYCLE clause, the recursive term must be a plain SELECT with the recursive reference in its FROM"
        );
    }
    Ok(())
}
