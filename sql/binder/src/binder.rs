//! The state of binding one statement: parameters, column names, nesting.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail, cast_context, error};

use crate::plan;
use crate::query::Cte;
use crate::scope::Enclosing;
use crate::{Column, Resolver, View};

/// How deep expressions and plans may nest. Evaluating and dropping them recurses.
const DEPTH_MAX: usize = 1000;
/// Forms such as BETWEEN and ROLLUP copy their operands, so nesting them multiplies. A bound statement may have this many
/// parts, and so many more for each expression that was written.
const PARTS_MAX: usize = 500_000;
const PARTS_PER_EXPRESSION: usize = 32;
/// The protocol counts parameters in 16 bits.
const PARAMETERS_MAX: usize = u16::MAX as usize;

/// Binds the parts of one statement.
pub struct Binder<'a> {
    pub(crate) resolver: &'a dyn Resolver,
    /// The text that spans point into; none inside a view.
    pub(crate) source: Option<&'a str>,
    /// The view whose query is being bound.
    pub(crate) view: Option<View>,
    /// The scopes around the current query, outermost first.
    pub(crate) enclosing: Vec<Enclosing>,
    /// The WITH queries in scope, outermost first.
    pub(crate) ctes: Vec<Cte>,
    /// The values that have a text index, each with its tokenizer.
    pub(crate) tokenizers: Vec<(Expr, String)>,
    parameters: Vec<Type>,
    /// How many mentions of parameters without a type await the expression that will give them one.
    pub(crate) untyped_mentions: usize,
    /// How many expressions have been bound so far.
    pub(crate) expressions: usize,
    /// Whether an operand of the expression being bound has a `COLLATE` that knows only ASCII's letters.
    pub(crate) is_ascii_collated: bool,
    column_names: HashSet<String>,
    depth: usize,
}

impl<'a> Binder<'a> {
    /// `parameters` are the types that the client declared, `Type::Unknown` where it did not.
    pub fn new(resolver: &'a dyn Resolver, parameters: Vec<Type>) -> Self {
        Self {
            resolver,
            source: None,
            view: None,
            enclosing: Vec::new(),
            ctes: Vec::new(),
            tokenizers: Vec::new(),
            parameters,
            untyped_mentions: 0,
            expressions: 0,
            is_ascii_collated: false,
            column_names: HashSet::new(),
            depth: 0,
        }
    }

    /// The text that the tree's spans point into. Without it errors have no position.
    pub fn with_source(mut self, sql: &'a str) -> Self {
        self.source = Some(sql);
        self
    }

    /// The type of every parameter, once the statement is bound.
    pub fn parameter_types(&self) -> Result<Vec<Type>> {
        if let Some(index) = self.parameters.iter().position(|ty| *ty == Type::Unknown) {
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", index + 1);
        }
        Ok(self.parameters.clone())
    }

    /// Casts, and records the type of a parameter that had none.
    pub fn cast(&mut self, value: Typed, to: &Type, context: CastContext) -> Result<Typed> {
        let Some(index) = untyped_parameter(&value) else { return functions::cast(value, to, context) };
        // A parameter takes the type without its modifiers, and is then cast like any value.
        if let Some(ty @ Type::Unknown) = self.parameters.get_mut(index) {
            *ty = to.base();
        }
        functions::cast(self.parameter(&format!("${}", index + 1))?, to, context)
    }

    /// Casts a value that is to be stored in `column`.
    pub fn assign(&mut self, value: Typed, column: &Column) -> Result<Typed> {
        if !can_assign(&value.ty, &column.ty) {
            let (name, wanted, found) = (&column.name, column.ty.name(), value.ty.name());
            let error =
                error!(DATATYPE_MISMATCH, "column \"{name}\" is of type {wanted} but expression is of type {found}");
            return Err(error.with_hint("You will need to rewrite or cast the expression."));
        }
        self.cast(value, &column.ty, CastContext::Assignment)
    }

    /// Casts the argument of a construct that takes one type only, such as WHERE or LIMIT.
    pub(crate) fn require(&mut self, value: Typed, ty: &Type, construct: &str) -> Result<Expr> {
        if !can_assign(&value.ty, ty) {
            bail!(
                DATATYPE_MISMATCH,
                "argument of {construct} must be type {}, not type {}",
                ty.name(),
                value.ty.name()
            );
        }
        Ok(self.cast(value, ty, CastContext::Assignment)?.expr)
    }

    /// Makes text of a value that nothing has given a type.
    pub(crate) fn settle(&mut self, value: Typed) -> Result<Typed> {
        if value.ty != Type::Unknown {
            return Ok(value);
        }
        match untyped_parameter(&value).and_then(|index| self.parameters.get(index)) {
            None | Some(Type::Unknown) => self.cast(value, &Type::Text, CastContext::Implicit),
            Some(learned) => self.cast(value, &learned.clone(), CastContext::Implicit),
        }
    }

    /// Casts values to their common type.
    pub(crate) fn unify(&mut self, construct: &str, values: Vec<Typed>) -> Result<(Vec<Expr>, Type)> {
        let has_untyped = values.iter().any(|value| untyped_parameter(value).is_some());
        let (exprs, ty) = functions::unify(construct, values)?;
        if has_untyped {
            exprs.iter().try_for_each(|expr| self.learn_parameter_types(expr))?;
        }
        Ok((exprs, ty))
    }

    /// Binds `$1`.
    pub(crate) fn parameter(&mut self, id: &str) -> Result<Typed> {
        let Some(index) = parameter_index(id).filter(|index| *index < PARAMETERS_MAX && self.view.is_none()) else {
            bail!(UNDEFINED_PARAMETER, "there is no parameter {id}");
        };
        if self.parameters.len() <= index {
            self.parameters.resize(index + 1, Type::Unknown);
        }
        let ty = self.parameters[index].clone();
        self.untyped_mentions += usize::from(ty == Type::Unknown);
        Ok(Typed::placeholder(id.to_owned(), ty))
    }

    /// Records the types that operators and functions gave to parameters in `expr`.
    pub(crate) fn learn_parameter_types(&mut self, expr: &Expr) -> Result<()> {
        let mut typed = Vec::new();
        plan::visit(expr, &mut |part| {
            if let Expr::Placeholder(placeholder) = part {
                typed.extend(parameter_index(&placeholder.id).zip(Typed::placeholder_type(placeholder)));
            }
        });
        for (index, ty) in typed {
            match self.parameters.get_mut(index) {
                Some(known @ Type::Unknown) => *known = ty,
                Some(known) if ty != Type::Unknown && (known.oid(), known.arrow()) != (ty.oid(), ty.arrow()) => {
                    let error = error!(AMBIGUOUS_PARAMETER, "inconsistent types deduced for parameter ${}", index + 1);
                    return Err(error.with_detail(format!("{} versus {}", known.name(), ty.name())));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A column whose name, made from `stem`, is new to the statement.
    pub(crate) fn new_field(&mut self, stem: &str, data_type: DataType) -> FieldRef {
        let mut number = self.column_names.len();
        loop {
            let name = format!("{stem}#{number}");
            if self.column_names.insert(name.clone()) {
                return plan::field(name, data_type);
            }
            number += 1;
        }
    }

    pub(crate) fn new_fields(&mut self, columns: &[Column]) -> Vec<FieldRef> {
        columns.iter().map(|column| self.new_field(&column.name, column.ty.arrow())).collect()
    }

    /// Keeps the name of a table's column unless the statement has such a column already.
    pub(crate) fn unique_field(&mut self, field: &FieldRef) -> FieldRef {
        if self.column_names.insert(field.name().clone()) {
            Arc::clone(field)
        } else {
            self.new_field(field.name(), field.data_type().clone())
        }
    }

    /// Runs `bind` so many `levels` further down.
    pub(crate) fn nested<T>(&mut self, levels: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        check_depth(self.depth + levels)?;
        self.depth += levels;
        let result = bind(self);
        self.depth -= levels;
        result
    }

    /// Refuses what has grown too large. `size` counts its parts, up to the limit that it is given.
    pub(crate) fn check_size(&self, size: impl FnOnce(usize) -> usize) -> Result<()> {
        let limit = PARTS_MAX + PARTS_PER_EXPRESSION * self.expressions;
        if size(limit) > limit {
            let error = error!(STATEMENT_TOO_COMPLEX, "statement is too complex");
            return Err(error.with_detail(format!("Written out in full, it would have more than {limit} parts.")));
        }
        Ok(())
    }

    /// The depth of a plan that is within the limit.
    pub(crate) fn checked_depth(&self, plan: &LogicalPlan) -> Result<usize> {
        let depth = plan::depth(plan);
        check_depth(depth)?;
        Ok(depth)
    }
}

/// Refuses a list whose items are each compared with all the others.
pub(crate) fn check_length(clause: &str, length: usize, limit: usize) -> Result<()> {
    if length > limit {
        bail!(STATEMENT_TOO_COMPLEX, "{clause} can have at most {limit} entries");
    }
    Ok(())
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > DEPTH_MAX {
        let error = error!(STATEMENT_TOO_COMPLEX, "statement is nested too deeply");
        return Err(error.with_detail(format!("Expressions, joins and subqueries may nest {DEPTH_MAX} steps deep.")));
    }
    Ok(())
}

fn can_assign(from: &Type, to: &Type) -> bool {
    *from == Type::Unknown || cast_context(from, to).is_some_and(|context| context <= CastContext::Assignment)
}

fn parameter_index(id: &str) -> Option<usize> {
    id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

fn untyped_parameter(value: &Typed) -> Option<usize> {
    match value {
        Typed { expr: Expr::Placeholder(placeholder), ty: Type::Unknown } => parameter_index(&placeholder.id),
        _ => None,
    }
}
