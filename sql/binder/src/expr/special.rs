//! The forms with syntax of their own that are calls underneath, as they are in PostgreSQL's grammar.

use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast::{self, Expr as Form, JsonPredicateType};

use super::literal::field_name;
use super::{Context, boolean, negate_if};
use crate::names::trim_function;
use crate::{Binder, plan};

/// How much of an unsupported expression an error quotes.
const QUOTED_CHARACTERS_MAX: usize = 80;

impl Binder<'_> {
    pub(super) fn special_form(&mut self, expr: &ast::Expr, context: Context) -> Result<Typed> {
        match expr {
            Form::Like { negated, any: false, expr, pattern, escape_char } => {
                self.like(expr, if *negated { "!~~" } else { "~~" }, pattern, escape_char.as_deref(), context)
            }
            Form::ILike { negated, any: false, expr, pattern, escape_char } => {
                self.like(expr, if *negated { "!~~*" } else { "~~*" }, pattern, escape_char.as_deref(), context)
            }
            Form::SimilarTo { negated, expr, pattern, escape_char } => {
                let text = self.bind(expr, context)?;
                let regex = self.call_with("similar_to_escape", [Some(&**pattern), escape_char.as_deref()], context)?;
                functions::operator(if *negated { "!~" } else { "~" }, [text, regex])
            }
            Form::AtTimeZone { timestamp, time_zone } => {
                self.call_with("timezone", [Some(&**time_zone), Some(&**timestamp)], context)
            }
            Form::Extract { field, expr, .. } => {
                // Under its own name, a text operand would find ClickHouse's function of a regular expression.
                functions::scalar("extract_field", [Typed::text(field_name(field)), self.bind(expr, context)?])
            }
            Form::Position { expr, r#in } => self.call_with("position", [Some(&**r#in), Some(&**expr)], context),
            Form::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let mut arguments = vec![self.bind(expr, context)?];
                arguments.extend((substring_from.is_none() && substring_for.is_some()).then(|| Typed::int4(1)));
                arguments.extend(
                    self.bind_all(substring_from.as_deref().into_iter().chain(substring_for.as_deref()), context)?,
                );
                functions::scalar(if *shorthand { "substr" } else { "substring" }, arguments)
            }
            Form::Trim { trim_where, trim_what, expr, trim_characters } => {
                let arguments =
                    std::iter::once(&**expr).chain(trim_what.as_deref()).chain(trim_characters.iter().flatten());
                functions::scalar(trim_function(*trim_where), self.bind_all(arguments, context)?)
            }
            Form::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let arguments = [Some(&**expr), Some(&**overlay_what), Some(&**overlay_from), overlay_for.as_deref()];
                self.call_with("overlay", arguments, context)
            }
            Form::IsNormalized { expr, form, negated } => {
                let form = Typed::text(form.as_ref().map_or_else(|| "NFC".to_owned(), ToString::to_string));
                Ok(negate_if(*negated, functions::scalar("is_normalized", [self.bind(expr, context)?, form])?))
            }
            Form::IsJson {
                expr,
                kind,
                unique_keys: None | Some(ast::JsonKeyUniqueness::WithoutUniqueKeys),
                negated,
            } => Ok(negate_if(*negated, self.is_json(expr, kind.as_ref(), context)?)),
            Form::Dictionary(entries) => {
                let mut arguments = Vec::new();
                for entry in entries {
                    arguments.extend([Typed::text(&entry.key.value), self.bind(&entry.value, context)?]);
                }
                functions::scalar("map", arguments)
            }
            Form::Collate { expr, collation } => self.collate(expr, collation, context),
            Form::Rollup(_) | Form::Cube(_) | Form::GroupingSets(_) | Form::Wildcard(_) => {
                bail!(SYNTAX_ERROR, "syntax error at or near \"{}\"", excerpt(expr))
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "this kind of expression is not supported: {}", excerpt(expr)),
        }
    }

    /// Calls a function with those of `arguments` that are there.
    fn call_with<const N: usize>(
        &mut self,
        name: &str,
        arguments: [Option<&ast::Expr>; N],
        context: Context,
    ) -> Result<Typed> {
        functions::scalar(name, self.bind_all(arguments.into_iter().flatten(), context)?)
    }

    fn like(
        &mut self,
        text: &ast::Expr,
        symbol: &str,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
        context: Context,
    ) -> Result<Typed> {
        let text = self.bind(text, context)?;
        let pattern = match escape {
            Some(_) => self.call_with("like_escape", [Some(pattern), escape], context)?,
            None => self.bind(pattern, context)?,
        };
        let operands = [text, pattern];
        self.collated_call(symbol, &operands)?.map_or_else(|| functions::operator(symbol, operands), Ok)
    }

    fn is_json(&mut self, operand: &ast::Expr, kind: Option<&JsonPredicateType>, context: Context) -> Result<Typed> {
        let value = self.bind(operand, context)?;
        if !(value.ty.is_string() || matches!(value.ty, Type::Unknown | Type::Json | Type::Jsonb)) {
            bail!(DATATYPE_MISMATCH, "cannot use type {} in IS JSON predicate", value.ty.name());
        }
        let text = self.cast(value, &Type::Text, CastContext::Explicit)?;
        let is_valid = functions::scalar("pg_input_is_valid", [text.clone(), Typed::text("json")])?;
        let (kinds, is_other): (&[&str], _) = match kind {
            None | Some(JsonPredicateType::Value) => return Ok(is_valid),
            Some(JsonPredicateType::Array) => (&["array"], false),
            Some(JsonPredicateType::Object) => (&["object"], false),
            Some(JsonPredicateType::Scalar) => (&["array", "object"], true),
        };
        let found = functions::scalar("json_typeof", [text.cast_to(&Type::Json)?])?;
        let is_of_kind = functions::in_list(found, kinds.iter().copied().map(Typed::text).collect(), is_other)?;
        Ok(boolean(plan::case(vec![(is_valid.expr.clone(), is_of_kind.expr)], Some(is_valid.expr))))
    }
}

fn excerpt(expr: &ast::Expr) -> String {
    expr.to_string().chars().take(QUOTED_CHARACTERS_MAX).collect()
}
