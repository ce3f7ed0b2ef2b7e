//! Casts that the query spells out.

use drumlin_functions::{self as functions, Function, Typed};
use drumlin_types::{CastContext, Result, Type, bail, error};
use sqlparser::ast;

use super::Context;
use super::compare::unparenthesized;
use super::literal::digits;
use crate::{Binder, Dialect, bind_type, object_name};

impl Binder<'_> {
    pub(super) fn explicit_cast(
        &mut self,
        operand: &ast::Expr,
        data_type: &ast::DataType,
        context: Context,
    ) -> Result<Typed> {
        if let ast::DataType::Interval { fields, precision } = data_type
            && (fields.is_some() || precision.is_some())
        {
            let fields = fields.as_ref().map(|fields| fields.to_string().to_ascii_lowercase());
            let mut fields = fields.iter().flat_map(|fields| fields.split(" to "));
            let value = self.bind(operand, context)?;
            return functions::cast_to_interval(value, [fields.next(), fields.next()], digits(*precision));
        }
        if let ast::Expr::Cast { expr: digits, data_type: ast::DataType::Bit(Some(bits)), .. } =
            unparenthesized(operand)
            && let ty @ (Type::Integer | Type::BigInt) = bind_type(data_type, Dialect::Postgres)?.ty
        {
            return integer_of_bits(self.bind(digits, context)?, *bits, ty);
        }
        let bound = match bind_type(data_type, Dialect::Postgres) {
            Ok(bound) => bound,
            Err(error) => {
                let row = self.row_type(data_type)?.ok_or(error)?;
                return self.bind_as(operand, &row, context);
            }
        };
        if bound.serial {
            bail!(UNDEFINED_OBJECT, "type \"{data_type}\" does not exist");
        }
        self.bind_as(operand, &bound.ty, context)
    }

    /// The name of a table or view is also the type of its rows.
    fn row_type(&mut self, data_type: &ast::DataType) -> Result<Option<Type>> {
        let ast::DataType::Custom(name, _) = data_type else { return Ok(None) };
        match self.stored_relation(&object_name(name)?)? {
            Some((_, table)) => Ok(Some(Type::record(
                table.columns.iter().map(|column| (column.name.clone(), column.value.ty.clone())),
            ))),
            None => Ok(None),
        }
    }

    /// Binds and casts. The type reaches into an array constructor, so `ARRAY[]::int[]` and `ARRAY[1, 'a']::text[]` work.
    #[recursive::recursive]
    fn bind_as(&mut self, operand: &ast::Expr, ty: &Type, context: Context) -> Result<Typed> {
        match (operand, ty) {
            (ast::Expr::Array(array), Type::Array(_) | Type::Nested(_)) if array.elem.is_empty() => {
                Typed::zero_of(ty.clone())
            }
            (ast::Expr::Array(array), Type::Array(_)) if array.named => {
                let elements = array.elem.iter().map(|element| match element {
                    ast::Expr::Array(_) => self.nested(1, |binder| binder.bind_as(element, ty, context)),
                    _ => {
                        let value = self.bind(element, context)?;
                        let target = if matches!(value.ty, Type::Array(_)) { ty } else { ty.innermost() };
                        self.cast(value, target, CastContext::Explicit)
                    }
                });
                functions::array(elements.collect::<Result<_>>()?)
            }
            _ => {
                let value = self.bind(operand, context)?;
                self.cast(value, ty, CastContext::Explicit)
            }
        }
    }
}

/// `('x' || md5(key))::bit(64)::bigint`, by which BI tools make a number of a hash. No other use of bit strings works.
fn integer_of_bits(digits: Typed, bits: u64, ty: Type) -> Result<Typed> {
    let width = if ty == Type::Integer { 32 } else { 64 };
    if !(digits.ty.is_string() || digits.ty == Type::Unknown) || !(1..=width).contains(&bits) {
        bail!(FEATURE_NOT_SUPPORTED, "bit strings are not supported");
    }
    let read = move |text: &str| -> Result<i64> {
        let (text, digit_bits) = match text.strip_prefix(['x', 'X']) {
            Some(hexadecimal) => (hexadecimal, 4),
            None => (text.strip_prefix(['b', 'B']).unwrap_or(text), 1),
        };
        // The first 64 bits, with zeros after the last digit.
        let mut leading = 0_u64;
        for (digit, end) in text.chars().zip((digit_bits..).step_by(digit_bits)) {
            let invalid = || error!(INVALID_TEXT_REPRESENTATION, "\"{digit}\" is not a valid digit of a bit string");
            let value = digit.to_digit(1 << digit_bits).ok_or_else(invalid)?;
            leading |= if end <= 64 { u64::from(value) << (64 - end) } else { 0 };
        }
        let value = leading >> (64 - bits);
        Ok(if width == 32 { i64::from(value as i32) } else { value as i64 })
    };
    let function = Function::new(&format!("bit{bits}_to_int{width}"), move |c| c.map1(read));
    function.call([digits.cast_to(&Type::Text)?], Type::BigInt).cast_to(&ty)
}
