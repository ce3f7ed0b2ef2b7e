//! Casts that the query spells out.

use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast;

use super::Context;
use crate::{Binder, Dialect, bind_type};

impl Binder<'_> {
    pub(super) fn explicit_cast(
        &mut self,
        operand: &ast::Expr,
        data_type: &ast::DataType,
        context: Context,
    ) -> Result<Typed> {
        let bound = bind_type(data_type, Dialect::Postgres)?;
        if bound.serial {
            bail!(UNDEFINED_OBJECT, "type \"{data_type}\" does not exist");
        }
        self.bind_as(operand, &bound.ty, context)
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
