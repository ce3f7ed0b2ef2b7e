//! Where in the statement's text an error lies.

use drumlin_types::Error;
use sqlparser::ast::{self, Expr};
use sqlparser::tokenizer::Location;

use crate::Binder;

impl Binder<'_> {
    /// Places `error` at `location`, unless it has a place.
    pub(crate) fn at(&self, location: Location, error: Error) -> Error {
        match self.text_before(location) {
            Some(before) => error.with_position(before.chars().count() + 1),
            None => error,
        }
    }

    /// Places `error` where `expr` begins.
    pub(crate) fn at_start(&self, expr: &Expr, error: Error) -> Error {
        self.at(start(expr), error)
    }

    pub(crate) fn at_name(&self, name: &ast::ObjectName, error: Error) -> Error {
        self.at(name_start(name), error)
    }

    /// Places an error of `expr` itself. For an operator that is its symbol, which the tree does not locate.
    pub(crate) fn at_expr(&self, expr: &Expr, error: Error) -> Error {
        if error.position.is_some() {
            return error;
        }
        let (Expr::BinaryOp { right: operand, .. } | Expr::UnaryOp { expr: operand, .. }) = expr else {
            return self.at_start(expr, error);
        };
        let Some(before) = self.text_before(start(operand)) else { return error };
        let before = before.trim_end_matches(|c: char| c.is_whitespace() || c == '(');
        let before = before.trim_end_matches(|c| "+-*/<>=~!@#%^&|?".contains(c));
        error.with_position(before.chars().count() + 1)
    }

    fn text_before(&self, location: Location) -> Option<&str> {
        let source = self.source?;
        let lines_before = usize::try_from(location.line.checked_sub(1)?).ok()?;
        let line_start: usize = source.split_inclusive('\n').take(lines_before).map(str::len).sum();
        let characters_before = usize::try_from(location.column.checked_sub(1)?).ok()?;
        let (offset, _) = source[line_start..].char_indices().nth(characters_before)?;
        Some(&source[..line_start + offset])
    }
}

fn name_start(name: &ast::ObjectName) -> Location {
    name.0.first().and_then(|part| part.as_ident()).map_or(Location::empty(), |ident| ident.span.start)
}

/// The first token of `expr` that has a location. Unlike sqlparser's `span`, this does not recurse.
fn start(mut expr: &Expr) -> Location {
    loop {
        expr = match expr {
            Expr::Identifier(ident) => return ident.span.start,
            Expr::CompoundIdentifier(parts) => {
                return parts.first().map_or(Location::empty(), |first| first.span.start);
            }
            Expr::Value(value) => return value.span.start,
            Expr::TypedString(typed) => return typed.value.span.start,
            Expr::Function(function) => return name_start(&function.name),
            Expr::Case { case_token, .. } => return case_token.0.span.start,
            Expr::Interval(interval) => &interval.value,
            Expr::BinaryOp { left, .. } | Expr::AnyOp { left, .. } | Expr::AllOp { left, .. } => left,
            Expr::CompoundFieldAccess { root: expr, .. }
            | Expr::AtTimeZone { timestamp: expr, .. }
            | Expr::Nested(expr)
            | Expr::IsNull(expr)
            | Expr::IsNotNull(expr)
            | Expr::IsTrue(expr)
            | Expr::IsFalse(expr)
            | Expr::IsDistinctFrom(expr, _)
            | Expr::IsNotDistinctFrom(expr, _)
            | Expr::UnaryOp { expr, .. }
            | Expr::Cast { expr, .. }
            | Expr::In { expr, .. }
            | Expr::Between { expr, .. }
            | Expr::Like { expr, .. }
            | Expr::ILike { expr, .. }
            | Expr::Extract { expr, .. }
            | Expr::Substring { expr, .. }
            | Expr::Collate { expr, .. } => expr,
            Expr::Tuple(items) | Expr::Array(ast::Array { elem: items, .. }) if !items.is_empty() => &items[0],
            _ => return Location::empty(),
        };
    }
}
