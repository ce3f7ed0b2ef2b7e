//! Casts that the query spells out.

use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast;

use super::Context;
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
