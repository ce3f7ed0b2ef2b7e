//! An expression together with its SQL type.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Case, Expr};
use drumlin_types::{CastContext, Result, Type, bail};

/// An expression whose Arrow type is `ty.arrow()`. One of type `Unknown` is a text literal, NULL or a placeholder.
#[derive(Debug, Clone, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

impl Typed {
    pub fn new(expr: Expr, ty: Type) -> Typed {
        Typed { expr, ty }
    }

    pub fn literal(value: ScalarValue, ty: Type) -> Typed {
        Typed::new(Expr::Literal(value, None), ty)
    }

    /// The first row of `array` as a literal.
    pub fn from_array(array: &ArrayRef, ty: Type) -> Result<Typed> {
        Ok(Typed::literal(ScalarValue::try_from_array(array, 0)?, ty))
    }

    /// A quoted literal, which takes its type from where it is used.
    pub fn unknown(text: impl Into<String>) -> Typed {
        Typed::literal(ScalarValue::Utf8View(Some(text.into())), Type::Unknown)
    }

    pub fn null() -> Typed {
        Typed::null_of(Type::Unknown)
    }

    pub fn null_of(ty: Type) -> Typed {
        Typed::literal(ScalarValue::try_from(ty.arrow()).unwrap_or(ScalarValue::Null), ty)
    }

    /// ClickHouse's default for a type: 0, the empty string, the empty array.
    pub fn zero_of(ty: Type) -> Result<Typed> {
        Typed::from_array(&drumlin_types::zero_value(&ty)?, ty)
    }

    pub fn text(text: impl Into<String>) -> Typed {
        Typed::literal(ScalarValue::Utf8View(Some(text.into())), Type::Text)
    }

    pub fn int4(value: i32) -> Typed {
        Typed::literal(value.into(), Type::Integer)
    }

    pub fn int8(value: i64) -> Typed {
        Typed::literal(value.into(), Type::BigInt)
    }

    pub fn float8(value: f64) -> Typed {
        Typed::literal(value.into(), Type::Double)
    }

    pub fn boolean(value: bool) -> Typed {
        Typed::literal(value.into(), Type::Bool)
    }

    /// A parameter such as `$1`. The SQL type travels as the name of its field, since DataFusion would copy metadata
    /// into the schemas of a plan.
    pub fn placeholder(id: String, ty: Type) -> Typed {
        let field = Field::new(serde_json::to_string(&ty).unwrap_or_default(), ty.arrow(), true);
        Typed::new(Expr::Placeholder(Placeholder::new_with_field(id, Some(Arc::new(field)))), ty)
    }

    /// The type that a placeholder was given, or took from a cast.
    pub fn placeholder_type(placeholder: &Placeholder) -> Option<Type> {
        serde_json::from_str(placeholder.field.as_ref()?.name()).ok().filter(|ty| *ty != Type::Unknown)
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        match &self.expr {
            Expr::Literal(value, _) => Some(value),
            _ => None,
        }
    }

    pub fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    pub fn constant_integer(&self) -> Option<i64> {
        match *self.constant().filter(|_| self.ty.is_integer())? {
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => value,
            ScalarValue::UInt64(value) => value?.try_into().ok(),
            _ => None,
        }
    }

    /// An explicit cast.
    pub fn cast_to(self, ty: &Type) -> Result<Typed> {
        crate::cast(self, ty, CastContext::Explicit)
    }

    /// Gives an untyped literal the type that it has when nothing asks for another.
    pub fn or_text(self) -> Result<Typed> {
        if self.ty == Type::Unknown { self.cast_to(&Type::Text) } else { Ok(self) }
    }

    /// The same values under another type with the same Arrow form.
    pub(crate) fn relabel(self, ty: Type) -> Typed {
        Typed::new(self.expr, ty)
    }

    /// A condition of one of ClickHouse's functions, where an integer is true unless it is zero.
    pub(crate) fn into_condition(self) -> Result<Expr> {
        match self.ty {
            Type::Bool | Type::Unknown => Ok(self.cast_to(&Type::Bool)?.expr),
            _ if self.ty.is_integer() => Ok(crate::operator("<>", [self, Typed::int4(0)])?.expr),
            _ => bail!(DATATYPE_MISMATCH, "a condition must be type boolean, not type {}", self.ty.name()),
        }
    }

    /// This value where `condition` is true, and NULL elsewhere, without evaluating it there.
    pub(crate) fn only_if(self, condition: Expr) -> Typed {
        Typed::new(Expr::Case(Case::new(None, vec![(Box::new(condition), Box::new(self.expr))], None)), self.ty)
    }

    pub(crate) fn negated(self) -> Typed {
        Typed::new(!self.expr, Type::Bool)
    }
}

/// The arguments of a rewrite whose signature has `N` parameters.
pub fn unpack<const N: usize>(args: Vec<Typed>) -> Result<[Typed; N]> {
    args.try_into().or_else(|args: Vec<Typed>| bail!(INTERNAL_ERROR, "expected {N} arguments, got {}", args.len()))
}
