//! Identifiers, and the names that result columns get without an alias.

pub use drumlin_syntax::fold as ident_name;
use drumlin_types::{Result, error};
use sqlparser::ast::{self, AccessExpr, Expr, SelectItem, SetExpr, TrimWhereField};

use crate::{Dialect, bind_type};

const UNNAMED: &str = "?column?";

/// The parts of a dotted name.
pub fn object_name(name: &ast::ObjectName) -> Result<Vec<String>> {
    let part_name = |part: &ast::ObjectNamePart| part.as_ident().map(ident_name);
    name.0.iter().map(|part| part_name(part).ok_or_else(|| error!(SYNTAX_ERROR, "invalid name {name}"))).collect()
}

/// Whether `expr` is the unquoted `keyword`, which sqlparser takes for a column.
pub(crate) fn is_keyword(expr: &Expr, keyword: &str) -> bool {
    matches!(expr, Expr::Identifier(ident) if ident.quote_style.is_none() && ident.value.eq_ignore_ascii_case(keyword))
}

/// The arguments of a call of the quoted `name`, by which the parser passes on a clause that sqlparser has no place for.
pub(crate) fn marker_arguments<'e>(expr: &'e Expr, name: &str) -> Option<Vec<&'e Expr>> {
    let Expr::Function(ast::Function { name: called, args: ast::FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    called.0.first()?.as_ident().filter(|called| called.value == name)?;
    let argument = |argument: &'e ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    };
    list.args.iter().map(argument).collect()
}

/// The name of a result column without an alias.
pub(crate) fn column_name(expr: &Expr) -> String {
    match suggested_name(expr) {
        Some(Suggestion::Firm(name) | Suggestion::Weak(name)) => name,
        None => UNNAMED.to_owned(),
    }
}

enum Suggestion {
    Firm(String),
    /// Gives way to the type of a cast around it.
    Weak(String),
}

#[recursive::recursive]
fn suggested_name(expr: &Expr) -> Option<Suggestion> {
    let firm = |name: &str| Some(Suggestion::Firm(name.to_owned()));
    let firm_or = |inner: Option<&Expr>, weak: Option<String>| match inner.and_then(suggested_name) {
        Some(Suggestion::Firm(name)) => Some(Suggestion::Firm(name)),
        _ => weak.map(Suggestion::Weak),
    };
    match expr {
        Expr::Identifier(ident) => firm(&ident_name(ident)),
        Expr::CompoundIdentifier(parts) => firm(&ident_name(parts.last()?)),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let last_field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            suggested_name(last_field.unwrap_or(root))
        }
        Expr::Function(function) => firm(&ident_name(function.name.0.last()?.as_ident()?)),
        Expr::QualifiedWildcard(name, _) => firm(&ident_name(name.0.last()?.as_ident()?)),
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => suggested_name(inner),
        Expr::Cast { expr, data_type, .. } => firm_or(Some(expr), type_name(data_type)),
        Expr::TypedString(typed) => firm_or(None, type_name(&typed.data_type)),
        Expr::Interval(_) => firm_or(None, Some("interval".to_owned())),
        Expr::Case { else_result, .. } => firm_or(else_result.as_deref(), Some("case".to_owned())),
        Expr::Subquery(query) => firm(&first_column_name(&query.body)?),
        Expr::Exists { negated: false, .. } => firm("exists"),
        Expr::Array(_) => firm("array"),
        Expr::Tuple(_) => firm("row"),
        Expr::Extract { .. } => firm("extract"),
        Expr::Position { .. } => firm("position"),
        Expr::Overlay { .. } => firm("overlay"),
        Expr::AtTimeZone { .. } => firm("timezone"),
        Expr::IsNormalized { negated: false, .. } => firm("is_normalized"),
        Expr::BinaryOp { op: ast::BinaryOperator::Overlaps, .. } => firm("overlaps"),
        Expr::Substring { shorthand, .. } => firm(if *shorthand { "substr" } else { "substring" }),
        Expr::Trim { trim_where, .. } => firm(trim_function(*trim_where)),
        _ => None,
    }
}

pub(crate) fn trim_function(side: Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

fn type_name(data_type: &ast::DataType) -> Option<String> {
    if matches!(data_type, ast::DataType::Interval { .. }) {
        return Some("interval".to_owned());
    }
    Some(bind_type(data_type, Dialect::Postgres).ok()?.ty.innermost().short_name().to_owned())
}

fn first_column_name(mut body: &SetExpr) -> Option<String> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(_) => return Some("column1".to_owned()),
            SetExpr::Select(select) => {
                return match select.projection.first()? {
                    SelectItem::UnnamedExpr(expr) => Some(column_name(expr)),
                    SelectItem::ExprWithAlias { alias, .. } => Some(ident_name(alias)),
                    _ => None,
                };
            }
            _ => return None,
        };
    }
}
