//! Reads JSON paths where their documents enter a plan, so that joins, windows and sorts carry the values alone, and a scan can
//! take them from its stored paths. A path never fails and is NULL for NULL, so it may move below any join.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::plan::{self, Computed};
use drumlin_types::{Result, Type};

use super::{Definitions, is_over, map_exprs, map_inputs, own};

pub(crate) fn read_paths_early(plan: LogicalPlan) -> Result<LogicalPlan> {
    // Other operators are folded into the scan, with their expressions.
    let carries_rows = plan::any_node(&plan, &mut |node| {
        matches!(node, LogicalPlan::Join(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_))
    });
    if carries_rows && plan::any_expr(&plan, &mut is_path) { with_same_columns(plan) } else { Ok(plan) }
}

/// Whether `expr` is the text that constant keys lead to in a column.
fn is_path(expr: &Expr) -> bool {
    let Some(mut document) = document_of(expr, &["->>", "#>>"]) else { return false };
    while let Some(outer) = document_of(document, &["->", "#>"]) {
        document = outer;
    }
    matches!(document, Expr::Column(_))
}

fn document_of<'e>(expr: &'e Expr, operators: &[&str]) -> Option<&'e Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [document, Expr::Literal(..)] = call.args.as_slice() else { return None };
    operators.contains(&call.name()).then_some(document)
}

fn with_same_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns: Vec<_> = plan::columns_of(&plan).map(plan::pass_through).collect();
    let plan = with_paths(plan, Vec::new())?;
    if plan.schema().fields().len() == columns.len() { Ok(plan) } else { plan::project(plan, columns) }
}

/// Puts columns in the place of the paths of `expr` that the inputs can give, and lists those in `paths`.
fn take_paths(expr: Expr, is_given: &dyn Fn(&Expr) -> bool, paths: &mut Vec<Computed>) -> Result<Expr> {
    plan::replace(expr, &mut |part| {
        if !is_path(part) || !is_given(part) {
            return Ok(None);
        }
        // Two lists of keys may print alike.
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(part);
        let field = plan::field(format!("{part}#{hash:x}"), Type::Text.arrow());
        if paths.iter().all(|(_, known)| *known != field) {
            paths.push((part.clone(), field.clone()));
        }
        Ok(Some(plan::column(&field)))
    })
}

/// `plan` with a column for each of `paths`, and maybe for others.
#[recursive::recursive]
fn with_paths(plan: LogicalPlan, mut paths: Vec<Computed>) -> Result<LogicalPlan> {
    let inputs: Vec<_> = plan.inputs().iter().map(|input| input.schema().clone()).collect();
    let is_given = |path: &Expr| inputs.iter().any(|input| is_over(path, input));
    let mut below = Vec::new();
    let plan = match plan {
        LogicalPlan::Projection(projection) => {
            let definitions = Definitions::new(&projection.schema, &projection.expr);
            let mut results: Vec<_> =
                projection.expr.iter().cloned().zip(projection.schema.fields().to_vec()).collect();
            for (path, field) in std::mem::take(&mut paths) {
                match definitions.inline(path.clone())? {
                    inlined if is_path(&inlined) => results.push((inlined, field)),
                    _ => paths.push((path, field)),
                }
            }
            let results =
                results.into_iter().map(|(expr, field)| Ok((take_paths(expr, &is_given, &mut below)?, field)));
            let results = results.collect::<Result<_>>()?;
            plan::project(with_paths(own(projection.input), below)?, results)?
        }
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Window(_) => {
            if !matches!(plan, LogicalPlan::Aggregate(_)) {
                below.extend(paths.extract_if(.., |(path, _)| is_given(path)));
            }
            let plan = map_exprs(plan, &mut |expr| take_paths(expr, &is_given, &mut below))?;
            with_new_schema(map_inputs(plan, &mut |input| {
                let of_input = below.extract_if(.., |(path, _)| is_over(path, input.schema())).collect();
                with_paths(input, of_input)
            })?)?
        }
        _ => map_inputs(plan, &mut with_same_columns)?,
    };
    plan::extend(plan, paths)
}

/// For a node whose inputs have gained columns.
fn with_new_schema(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Join(join) => {
            let mark = join.schema.fields().last().filter(|_| join.join_type == JoinType::LeftMark).cloned();
            plan::join(own(join.left), own(join.right), join.join_type, join.filter.into_iter().collect(), mark)
        }
        LogicalPlan::Window(window) => {
            let fields = window.schema.fields();
            let results = fields[fields.len() - window.window_expr.len()..].iter().cloned();
            plan::window(own(window.input), window.window_expr.into_iter().zip(results).collect())
        }
        plan => Ok(plan),
    }
}
