//! Columns of a draft: their types, and where their values come from.

use drumlin_binder::{BoundType, Dialect, bind_type};
use drumlin_catalog::{COLUMNS_MAX, Column, ColumnValue, Nulls, Oid};
use drumlin_part::ColumnId;
use drumlin_syntax::{self as syntax, ColumnDefinition, Expression, SequenceOptions, parse_name};
use drumlin_types::{Error, Result, Type, bail, error};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::draft::Draft;
use super::sequences;
use crate::table::{RowBinder, is_immutable};

pub(super) fn duplicate_column(name: &str) -> Error {
    error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once")
}

pub(super) fn check_storable(name: &str, ty: &Type) -> Result<()> {
    if matches!(ty.innermost(), Type::Void | Type::Unknown) {
        bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {}", ty.name());
    }
    Ok(())
}

impl Draft {
    pub fn new_column_id(&mut self) -> Result<ColumnId> {
        let table = self.table()?;
        table.last_column_id += 1;
        Ok(table.last_column_id)
    }

    pub fn column_mut(&mut self, name: &str) -> Result<&mut Column> {
        let position = self.relation.position(name)?;
        Ok(&mut self.relation.columns[position])
    }

    pub fn bind_type(&self, data_type: &ast::DataType) -> Result<BoundType> {
        bind_type(data_type, if self.has_engine() { Dialect::ClickHouse } else { Dialect::Postgres })
    }

    /// Appends a nullable column without a default.
    pub fn push_column(&mut self, name: &str, ty: Type) -> Result<&mut Column> {
        if self.relation.column(name).is_some() {
            return Err(duplicate_column(name));
        }
        check_storable(name, &ty)?;
        let id = self.new_column_id()?;
        let table = self.table()?;
        if table.last_column_number >= COLUMNS_MAX {
            bail!(TOO_MANY_COLUMNS, "tables can have at most {COLUMNS_MAX} columns");
        }
        table.last_column_number += 1;
        let number = table.last_column_number;
        Ok(self.relation.columns.push_mut(Column::new(id, number, name.to_owned(), ty)))
    }

    /// Appends a column without its default and constraints, which may refer to columns that come later.
    pub fn declare_column(&mut self, definition: &ColumnDefinition) -> Result<()> {
        let declared = match (&definition.data_type, &definition.value) {
            (Some(data_type), _) => self.bind_type(data_type)?,
            (
                None,
                Some(
                    syntax::ColumnValue::Default(value)
                    | syntax::ColumnValue::Generated(value)
                    | syntax::ColumnValue::Alias(value),
                ),
            ) => {
                let ty = RowBinder::new(&self.relation).value(value, "DEFAULT expressions")?.ty;
                BoundType { ty, nullable: true, serial: false, low_cardinality: false }
            }
            (None, _) => bail!(SYNTAX_ERROR, "column \"{}\" needs a type", definition.name),
        };
        let column = self.push_column(&definition.name, declared.ty)?;
        column.nulls = match definition.nullable {
            Some(false) => Nulls::Refused,
            None if !declared.nullable => Nulls::Replaced,
            _ => Nulls::Allowed,
        };
        column.low_cardinality = declared.low_cardinality;
        (column.codec, column.comment) = (definition.codec.clone(), definition.comment.clone());
        if declared.serial {
            if definition.value.is_some() {
                bail!(SYNTAX_ERROR, "multiple default values specified for column \"{}\"", definition.name);
            }
            let sequence = self.add_sequence(&definition.name, &SequenceOptions::default())?;
            self.column_mut(&definition.name)?.value = Some(ColumnValue::NextValue { sequence });
        }
        Ok(())
    }

    /// Makes a sequence that a column owns, and so makes the column NOT NULL.
    pub fn add_sequence(&mut self, name: &str, options: &SequenceOptions) -> Result<Oid> {
        let column = self.column_mut(name)?;
        if !matches!(column.ty, Type::SmallInt | Type::Integer | Type::BigInt) {
            bail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint");
        }
        column.nulls = Nulls::Refused;
        let (ty, number) = (column.ty.clone(), column.number);
        let given_name = options.name.as_ref().and_then(|name| name.last().cloned());
        let name = given_name.unwrap_or_else(|| self.choose_name(&[name.to_owned()], "seq"));
        let mut sequence =
            sequences::new(&self.scope, self.relation.schema, &name, ty, options, Some((self.relation.oid, number)))?;
        sequence.owner = self.relation.owner;
        Ok(self.sequences.push_mut(sequence).oid)
    }

    pub fn set_value(&mut self, name: &str, value: &syntax::ColumnValue) -> Result<()> {
        let value = match value {
            syntax::ColumnValue::Default(default) => match drawn_sequence(default)? {
                Some(sequence) => {
                    let sequence = self.scope.relation(&parse_name(&sequence)?)?;
                    sequence.sequence().map(|_| ColumnValue::NextValue { sequence: sequence.oid })?
                }
                None => ColumnValue::Default(self.own(default)?),
            },
            syntax::ColumnValue::Generated(expression) => ColumnValue::Generated(self.own(expression)?),
            // Stored, it gives the same values, provided that they depend on the row alone.
            syntax::ColumnValue::Alias(expression) => {
                if !is_immutable(&RowBinder::new(&self.relation).value(expression, "ALIAS")?.expr) {
                    bail!(FEATURE_NOT_SUPPORTED, "an ALIAS that depends on more than its row is not supported");
                }
                ColumnValue::Generated(self.own(expression)?)
            }
            syntax::ColumnValue::Identity { always, options } => {
                ColumnValue::Identity { sequence: self.add_sequence(name, options)?, always: *always }
            }
        };
        self.column_mut(name)?.value = Some(value);
        Ok(())
    }

    /// An expression as the definition keeps it.
    pub fn own(&self, expression: &Expression) -> Result<Expression> {
        let mut expression = expression.clone();
        if self.relation.column(&self.relation.name).is_none() {
            expression.unqualify(&self.relation.name)?;
        }
        Ok(expression)
    }

    /// Writes fill in the columns that rest on no other, then the remaining ones in order.
    pub fn check_column_values(&self) -> Result<()> {
        let (binder, columns) = (RowBinder::new(&self.relation), &self.relation.columns);
        let values = columns.iter().map(|column| binder.default(column)).collect::<Result<Vec<_>>>()?;
        for (position, (column, value)) in columns.iter().zip(&values).enumerate() {
            let is_generated = matches!(column.value, Some(ColumnValue::Generated(_)));
            if is_generated && !self.has_engine() && !is_immutable(&value.expr) {
                bail!(INVALID_OBJECT_DEFINITION, "generation expression is not immutable");
            }
            for input in value.expr.column_refs() {
                if !is_generated && !self.has_engine() {
                    bail!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression");
                }
                let input = self.relation.position(&input.name)?;
                if input >= position && values[input].expr.any_column_refs() {
                    let (name, input) = (&column.name, &columns[input].name);
                    bail!(
                        INVALID_OBJECT_DEFINITION,
                        "column \"{name}\" cannot be computed from \"{input}\", which is computed later"
                    );
                }
            }
        }
        Ok(())
    }
}

/// The sequence's name, if the expression is no more than `nextval('name')`.
fn drawn_sequence(expression: &Expression) -> Result<Option<String>> {
    let ast::Expr::Function(call) = expression.tree()?.as_ref() else { return Ok(None) };
    let is_nextval = drumlin_binder::object_name(&call.name)?.last().is_some_and(|name| name == "nextval");
    let FunctionArguments::List(arguments) = &call.args else { return Ok(None) };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = arguments.args.as_slice() else { return Ok(None) };
    let mut argument = argument;
    while let ast::Expr::Cast { expr, .. } | ast::Expr::Nested(expr) = argument {
        argument = expr;
    }
    Ok(match argument {
        ast::Expr::Value(value) if is_nextval => value.clone().into_string(),
        _ => None,
    })
}
