//! `COLLATE`. Every collation sorts by bytes, but under `C` and its kin only ASCII's letters have a case.
//!
//! A collation passes from an operand to each result above it that is text. It does not leave its query.

use drumlin_functions::{self as functions, Function, Typed};
use drumlin_syntax::BYTE_ORDER_COLLATIONS;
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast;

use super::Context;
use crate::{Binder, object_name};

const ASCII_COLLATIONS: [&str; 3] = ["C", "POSIX", "ucs_basic"];

pub(super) fn is_collatable(ty: &Type) -> bool {
    *ty == Type::Unknown || ty.innermost().is_string()
}

impl Binder<'_> {
    pub(super) fn collate(
        &mut self,
        operand: &ast::Expr,
        collation: &ast::ObjectName,
        context: Context,
    ) -> Result<Typed> {
        let name = object_name(collation)?.pop().unwrap_or_default();
        if !BYTE_ORDER_COLLATIONS.contains(&name.as_str()) {
            bail!(UNDEFINED_OBJECT, "collation \"{name}\" for encoding \"UTF8\" does not exist");
        }
        let value = self.bind(operand, context)?;
        if !is_collatable(&value.ty) {
            bail!(DATATYPE_MISMATCH, "collations are not supported by type {}", value.ty.name());
        }
        self.is_ascii_collated = ASCII_COLLATIONS.contains(&name.as_str());
        Ok(value)
    }

    /// Runs `bind` for a part of an expression, such as a sort key, whose collation does not pass to the result.
    pub(super) fn apart_from_collation<T>(&mut self, bind: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.is_ascii_collated;
        let result = bind(self);
        self.is_ascii_collated = before;
        result
    }

    /// The call of a function or an operator, if the collation of its `arguments` changes what it does.
    pub(super) fn collated_call(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let is_text = |argument: &Typed| argument.ty == Type::Unknown || argument.ty.is_string();
        if !self.is_ascii_collated || !arguments.iter().all(is_text) {
            return Ok(None);
        }
        let mut as_text = |value: &Typed| self.cast(value.clone(), &Type::Text, CastContext::Implicit);
        Ok(Some(match (name, arguments) {
            ("lower" | "casefold", [value]) => ascii_lower(as_text(value)?),
            ("upper", [value]) => recase("ascii_upper", as_text(value)?, |_| true),
            ("initcap", [value]) => recase("ascii_initcap", as_text(value)?, |before| !before.is_ascii_alphanumeric()),
            ("~~*" | "!~~*", [value, pattern]) => {
                // A pattern sees the padding of a `char(n)`.
                let value = if matches!(value.ty, Type::Bpchar(_)) { value.clone() } else { as_text(value)? };
                functions::operator(name.trim_end_matches('*'), [ascii_lower(value), ascii_lower(as_text(pattern)?)])?
            }
            _ => return Ok(None),
        }))
    }
}

fn ascii_lower(value: Typed) -> Typed {
    recase("ascii_lower", value, |_| false)
}

/// `is_upper` gets the character before a letter, and says which case the letter takes.
fn recase(name: &str, value: Typed, is_upper: fn(char) -> bool) -> Typed {
    let write = move |text: &str, out: &mut String| -> Result<()> {
        let mut before = ' ';
        for letter in text.chars() {
            out.push(if is_upper(before) { letter.to_ascii_uppercase() } else { letter.to_ascii_lowercase() });
            before = letter;
        }
        Ok(())
    };
    Function::new(name, move |call| call.write1(write)).call([value], Type::Text)
}
