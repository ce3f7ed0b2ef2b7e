//! Evaluating an expression for each item of arrays.
//!
//! The parts of the body that do not depend on the items become arguments of the call. What is left is planned as an
//! expression of its own, and evaluated once for all the items of a batch.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_expr::create_physical_expr;
use drumlin_types::{Result, Type, bail};

use super::{element_of, flat_items, project, take_columns};
use crate::row::{ListShape, check_list_items};
use crate::{Call, Function, Typed, scalar};

/// The `x -> body` of one of ClickHouse's array functions. The body is bound with [`Lambda::parameters`] in scope.
#[derive(Clone)]
pub struct Lambda {
    arrays: Vec<Typed>,
    parameters: Vec<Typed>,
}

impl Lambda {
    /// `arrays` are the function's other arguments: one for each name, or a map for the names of a key and a value.
    pub fn new(names: &[String], mut arrays: Vec<Typed>) -> Result<Lambda> {
        if let ([_, _], [map @ Typed { ty: Type::Map(..), .. }]) = (names, &arrays[..]) {
            arrays = vec![project(map.clone(), 0)?, project(map.clone(), 1)?];
        }
        if names.len() != arrays.len() || names.is_empty() {
            bail!(UNDEFINED_FUNCTION, "a lambda needs one parameter for each array");
        }
        let parameter = |(name, array): (&String, &Typed)| {
            let ty = element_of(&array.ty)?;
            Ok(Typed::new(Expr::ScalarVariable(Arc::new(Field::new(name, ty.arrow(), true)), vec![name.clone()]), ty))
        };
        Ok(Lambda { parameters: names.iter().zip(&arrays).map(parameter).collect::<Result<_>>()?, arrays })
    }

    /// What the names stand for, in their order.
    pub fn parameters(&self) -> &[Typed] {
        &self.parameters
    }

    /// Binds the function `name` of this lambda and its arrays.
    pub fn call(self, name: &str, body: Typed) -> Result<Typed> {
        let first = self.arrays[0].clone();
        let test = |body: Typed| Ok::<_, drumlin_types::Error>(Typed::new(body.into_condition()?, Type::Bool));
        match name.to_ascii_lowercase().as_str() {
            "arraymap" => self.map(body),
            "arrayproduct" | "arraysum" | "arrayavg" | "arraymin" | "arraymax" | "arraycumsum" => {
                scalar(name, [self.map(body)?])
            }
            "arraysort" | "arrayreversesort" => scalar(&format!("{name}By"), [first, self.map(body)?]),
            "arrayexists" | "arrayall" | "arraycount" => scalar(name, [self.map(test(body)?)?]),
            "arrayfilter" => scalar("arrayFilterBy", [first, self.map(test(body)?)?]),
            "mapexists" | "mapall" => self.call(&format!("array{}", &name[3..]), body),
            "mapfilter" => {
                let arrays = self.arrays.clone();
                let tests = self.map(test(body)?)?;
                let kept = arrays.into_iter().map(|array| scalar("arrayFilterBy", [array, tests.clone()]));
                scalar("mapFromArrays", kept.collect::<Result<Vec<_>>>()?)
            }
            "arrayfirstindex" => scalar("indexOf", [self.map(test(body)?)?, Typed::boolean(true)]),
            "arrayfirst" => scalar("arrayElement", [self.call("arrayFilter", body)?, Typed::int4(1)]),
            "arrayfirstornull" => scalar("arrayElementOrNull", [self.call("arrayFilter", body)?, Typed::int4(1)]),
            "arraylastornull" => scalar("arrayElementOrNull", [self.call("arrayFilter", body)?, Typed::int4(-1)]),
            "arraylastindex" => {
                let places = scalar("array_positions", [self.map(test(body)?)?, Typed::boolean(true)])?;
                scalar("arrayElement", [places, Typed::int4(-1)])
            }
            "mapapply" => {
                let entries = self.map(body)?;
                scalar("mapFromArrays", [project(entries.clone(), 0)?, project(entries, 1)?])
            }
            "arraylast" => scalar("arrayElement", [self.call("arrayFilter", body)?, Typed::int4(-1)]),
            _ => bail!(FEATURE_NOT_SUPPORTED, "function {name} does not take a lambda"),
        }
    }

    /// The array of the body's values.
    pub(crate) fn map(self, body: Typed) -> Result<Typed> {
        let Lambda { arrays: mut args, parameters } = self;
        let (Typed { expr, ty }, array_count) = (body.or_text()?, args.len());
        let column = |index: usize| Expr::Column(Column::new_unqualified(format!("c{index}")));
        let mut volatility = Volatility::Immutable;
        let body = expr.transform_down(|expr| {
            let index = match parameters.iter().position(|parameter| parameter.expr == expr) {
                Some(index) => index,
                None if matches!(expr, Expr::Literal(..)) => return Ok(Transformed::no(expr)),
                None if expr.is_volatile()
                    || expr.exists(|part| Ok(parameters.iter().any(|it| it.expr == *part)))? =>
                {
                    if let Expr::ScalarFunction(call) = &expr {
                        volatility = volatility.max(call.func.signature().volatility);
                    }
                    return Ok(Transformed::no(expr));
                }
                None => {
                    // The kernel only passes these values on, so their SQL type does not matter.
                    args.push(Typed::new(expr, Type::Unknown));
                    args.len() - 1
                }
            };
            Ok(Transformed::new(column(index), true, TreeNodeRecursion::Jump))
        })?;
        let (name, body) = (format!("map[{}]", body.data.schema_name()), body.data);
        let mut function = Function::new(&name, move |c| evaluate(c, &body, array_count)).called_on_null();
        function.volatility = volatility;
        Ok(function.call(args, Type::list(ty)))
    }
}

/// The array of what `body` gives for each item.
pub(crate) fn map_items(array: Typed, body: impl FnOnce(Typed) -> Result<Typed>) -> Result<Typed> {
    // No name that a query can write, and one of its own for each depth of nesting.
    let lambda = Lambda::new(&[format!("\0{}", array.ty)], vec![array])?;
    let body = body(lambda.parameters[0].clone())?;
    if body.expr == lambda.parameters[0].expr {
        return Ok(lambda.arrays[0].clone().relabel(Type::list(body.ty)));
    }
    lambda.map(body)
}

fn evaluate(c: &Call, body: &Expr, array_count: usize) -> Result<ArrayRef> {
    let arrays = c.arrays()?;
    let (lists, captured) = arrays.split_at(array_count);
    let (mut columns, mut lengths) = (Vec::new(), Vec::new());
    for list in lists {
        let (items, own_lengths) = flat_items(list.as_list())?;
        if !columns.is_empty() && lengths != own_lengths {
            bail!(ARRAY_SUBSCRIPT_ERROR, "the arrays of a lambda must have equal lengths");
        }
        columns.push(items);
        lengths = own_lengths;
    }
    let rows: Vec<usize> = lengths.iter().enumerate().flat_map(|(row, length)| repeat_n(row, *length)).collect();
    for lists in captured.iter().filter_map(|array| array.as_list_opt::<i32>()) {
        check_list_items(lists.offsets().lengths().zip(&lengths).map(|(items, copies)| items * copies).sum())?;
    }
    columns.extend(take_columns(captured, &rows)?);

    let field = |(index, column): (usize, &ArrayRef)| Field::new(format!("c{index}"), column.data_type().clone(), true);
    let schema = Arc::new(Schema::new(columns.iter().enumerate().map(field).collect::<Vec<_>>()));
    let (mut options, mut properties) = (ConfigOptions::default(), ExecutionProps::new());
    options.extensions.insert(c.context().clone());
    properties.config_options = Some(Arc::new(options));
    let body = create_physical_expr(body, &DFSchema::try_from(schema.clone())?, &properties)?;
    let values = body.evaluate(&RecordBatch::try_new(schema, columns)?)?.into_array(rows.len())?;

    let mut shape = ListShape::new(c.rows());
    for (row, length) in lengths.into_iter().enumerate() {
        if lists.iter().any(|list| list.is_null(row)) && length == 0 {
            shape.push_null()
        } else {
            shape.push(length)?
        }
    }
    shape.finish(values)
}
