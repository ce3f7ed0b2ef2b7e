//! Constants.

use drumlin_functions::{self as functions, Typed};

use drumlin_types::numeric::literal_type;
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast::{self, DateTimeField, Value};

use super::Context;
use crate::{Binder, Dialect, bind_type};

pub(super) fn number(digits: &str) -> Result<Typed> {
    if let Ok(integer) = digits.parse::<i64>() {
        return Ok(i32::try_from(integer).map_or_else(|_| Typed::int8(integer), Typed::int4));
    }
    Typed::unknown(digits).cast_to(&literal_type(digits)?)
}

impl Binder<'_> {
    pub(crate) fn literal(&mut self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(digits, _) => number(digits),
            Value::Boolean(truth) => Ok(Typed::boolean(*truth)),
            Value::Null => Ok(Typed::null()),
            Value::Placeholder(id) => self.parameter(id),
            Value::NationalStringLiteral(text) => Typed::unknown(text).cast_to(&Type::BPCHAR),
            Value::SingleQuotedString(text) => Ok(Typed::unknown(text)),
            Value::HexStringLiteral(_) | Value::SingleQuotedByteStringLiteral(_) => {
                bail!(FEATURE_NOT_SUPPORTED, "bit strings are not supported")
            }
            _ => bail!(SYNTAX_ERROR, "syntax error at or near \"{value}\""),
        }
    }

    /// `DATE '2024-01-01'`.
    pub(super) fn typed_string(&mut self, typed: &ast::TypedString) -> Result<Typed> {
        let ty = match &typed.data_type {
            // Only in this form does `char` without a length keep the whole text.
            ast::DataType::Char(None) | ast::DataType::Character(None) => Type::BPCHAR,
            data_type => bind_type(data_type, Dialect::Postgres)?.ty,
        };
        let text = self.literal(&typed.value.value)?;
        self.cast(text, &ty, CastContext::Explicit)
    }

    /// `INTERVAL '1 2' DAY TO HOUR`, and ClickHouse's `INTERVAL n WEEK`.
    pub(super) fn interval(&mut self, interval: &ast::Interval, context: Context) -> Result<Typed> {
        let value = self.bind(&interval.value, context)?;
        let Some(unit) = &interval.leading_field else {
            return self.cast(value, &Type::Interval, CastContext::Explicit);
        };
        if value.ty == Type::Unknown && value.constant_text().is_some() && is_standard_field(unit) {
            let (first, last) = (field_name(unit), interval.last_field.as_ref().map(field_name));
            let precision = interval.leading_precision.filter(|_| *unit == DateTimeField::Second);
            let digits = digits(interval.fractional_seconds_precision.or(precision));
            return functions::cast_to_interval(value, [Some(&first), last.as_deref()], digits);
        }
        if interval.last_field.is_some() {
            bail!(SYNTAX_ERROR, "an interval with a range of fields must be a quoted constant");
        }
        let one =
            if *unit == DateTimeField::Quarter { "3 months".to_owned() } else { format!("1 {}", field_name(unit)) };
        match value.constant_integer() {
            // A constant, because functions such as toStartOfInterval want one.
            Some(count) if *unit != DateTimeField::Quarter => {
                Typed::unknown(format!("{count} {}", field_name(unit))).cast_to(&Type::Interval)
            }
            _ => {
                let count = self.cast(value, &Type::Double, CastContext::Explicit)?;
                functions::operator("*", [Typed::unknown(one).cast_to(&Type::Interval)?, count])
            }
        }
    }
}

/// The digits of a second that an interval keeps.
pub(super) fn digits(precision: Option<u64>) -> Option<u8> {
    precision.map(|digits| digits.min(6) as u8)
}

fn is_standard_field(field: &DateTimeField) -> bool {
    use DateTimeField::{Day, Hour, Minute, Month, Second, Year};
    matches!(field, Year | Month | Day | Hour | Minute | Second)
}

pub(super) fn field_name(field: &DateTimeField) -> String {
    match field {
        DateTimeField::Custom(ident) => ident.value.to_ascii_lowercase(),
        _ => field.to_string().to_ascii_lowercase(),
    }
}
