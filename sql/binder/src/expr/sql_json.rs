//! The SQL standard's JSON constructors and queries, in terms of PostgreSQL's own JSON functions.

use drumlin_functions::{self as functions, Typed};
use drumlin_types::{CastContext, Result, Type, bail};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgOperator, FunctionArgumentClause, JsonNullClause};

use super::Context;
use crate::{Binder, Dialect, bind_type, plan};

/// What a path is asked of a document. An error in following it counts as no match.
#[derive(Clone, Copy)]
pub(crate) enum PathQuery {
    Exists,
    /// The only match, if it is a scalar, as an SQL value.
    Value,
    /// The only match, as JSON.
    Query,
}

impl PathQuery {
    pub fn answer(self, document: Typed, path: Typed, returning: Option<&Type>) -> Result<Typed> {
        let name = match self {
            Self::Exists => "json_exists",
            Self::Value => "json_value",
            Self::Query => "json_query",
        };
        let value = functions::scalar(name, [document, path])?;
        let Some(ty) = returning.filter(|ty| **ty != value.ty) else { return Ok(value) };
        if matches!(self, Self::Exists) {
            return value.cast_to(ty);
        }
        let text = value.cast_to(&Type::Text)?;
        let is_valid = functions::scalar("pg_input_is_valid", [text.clone(), Typed::text(ty.to_string())])?;
        Ok(Typed::new(plan::case(vec![(is_valid.expr, text.cast_to(ty)?.expr)], None), ty.clone()))
    }
}

/// The key and the value of `key : value` or `key VALUE value`.
fn pair(argument: &FunctionArg) -> Option<(ast::Expr, &ast::Expr)> {
    use FunctionArgOperator::{Colon, Value};
    match argument {
        FunctionArg::ExprNamed { name, arg: FunctionArgExpr::Expr(value), operator: Colon | Value } => {
            Some((name.clone(), value))
        }
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), operator: Colon | Value } => {
            Some((ast::Expr::Identifier(name.clone()), value))
        }
        _ => None,
    }
}

fn as_json_text(value: Typed) -> Result<Typed> {
    functions::scalar("to_json", [value])?.cast_to(&Type::Text)
}

/// `open`, the `items` that are not NULL, and `close`.
fn enclose(open: &str, items: Vec<Typed>, close: &str) -> Result<Typed> {
    let items = functions::scalar("concat_ws", [vec![Typed::text(", "), Typed::null_of(Type::Text)], items].concat())?;
    functions::scalar("concat", [Typed::text(open), items, Typed::text(close)])
}

impl Binder<'_> {
    /// Nothing if the call is not one of these.
    pub(super) fn sql_json(&mut self, name: &str, function: &ast::Function, context: Context) -> Result<Option<Typed>> {
        let (ast::FunctionArguments::List(list), true) = (&function.args, name.starts_with("json_")) else {
            return Ok(None);
        };
        let (mut keeps_nulls, mut returning) = (name.starts_with("json_object"), None);
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::JsonNullClause(nulls) => keeps_nulls = *nulls == JsonNullClause::NullOnNull,
                FunctionArgumentClause::JsonReturningClause(clause) => {
                    returning = Some(bind_type(&clause.data_type, Dialect::Postgres)?.ty);
                }
                _ => {}
            }
        }
        let built = match name {
            "json_exists" | "json_value" | "json_query" => {
                let [document, path] = &self.positional(&list.args, context)?[..] else {
                    bail!(SYNTAX_ERROR, "{name} takes a document and a path");
                };
                let query = match name {
                    "json_exists" => PathQuery::Exists,
                    "json_value" => PathQuery::Value,
                    _ => PathQuery::Query,
                };
                let document = self.cast(document.clone(), &Type::Jsonb, CastContext::Explicit)?;
                return query.answer(document, path.clone(), returning.as_ref()).map(Some);
            }
            "json_array" => {
                let items =
                    self.positional(&list.args, context)?.into_iter().map(|item| self.json_item(item, keeps_nulls));
                enclose("[", items.collect::<Result<_>>()?, "]")?
            }
            "json_object" if let Some(pairs) = list.args.iter().map(pair).collect::<Option<Vec<_>>>() => {
                let members = pairs.iter().map(|(key, value)| self.json_member(key, value, keeps_nulls, context));
                enclose("{", members.collect::<Result<_>>()?, "}")?
            }
            "json_arrayagg" | "json_objectagg" => self.json_aggregate(name, function, list, keeps_nulls, context)?,
            _ => return Ok(None),
        };
        built.cast_to(returning.as_ref().unwrap_or(&Type::Json)).map(Some)
    }

    fn json_item(&mut self, value: Typed, keeps_nulls: bool) -> Result<Typed> {
        let text = as_json_text(self.settle(value)?)?;
        if keeps_nulls { functions::scalar("coalesce", [text, Typed::text("null")]) } else { Ok(text) }
    }

    fn json_member(
        &mut self,
        key: &ast::Expr,
        value: &ast::Expr,
        keeps_nulls: bool,
        context: Context,
    ) -> Result<Typed> {
        let (key, value) = (self.bind(key, context)?, self.bind(value, context)?);
        let (key, value) = (self.settle(key)?, self.settle(value)?);
        let is_kept = value.expr.clone().is_not_null();
        let object = functions::scalar("json_build_object", [key, value])?.cast_to(&Type::Text)?;
        let member =
            functions::scalar("left", [functions::scalar("substr", [object, Typed::int4(2)])?, Typed::int4(-1)])?;
        Ok(if keeps_nulls { member } else { Typed::new(plan::case(vec![(is_kept, member.expr)], None), Type::Text) })
    }

    /// Binds the call as one of `json_agg` or `json_object_agg`, or of their strict forms.
    fn json_aggregate(
        &mut self,
        name: &str,
        function: &ast::Function,
        list: &ast::FunctionArgumentList,
        keeps_nulls: bool,
        context: Context,
    ) -> Result<Typed> {
        let unnamed = |value: ast::Expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(value));
        let (stem, args) = match (name, &list.args[..]) {
            ("json_arrayagg", [_]) => ("json_agg", list.args.clone()),
            ("json_objectagg", [only]) if let Some((key, value)) = pair(only) => {
                ("json_object_agg", vec![unnamed(key), unnamed(value.clone())])
            }
            _ => bail!(SYNTAX_ERROR, "{name} takes one argument"),
        };
        let is_order = |clause: &&FunctionArgumentClause| matches!(clause, FunctionArgumentClause::OrderBy(_));
        let clauses = list.clauses.iter().filter(is_order).cloned().collect();
        let call = ast::Function {
            name: ast::Ident::new(if keeps_nulls { stem.to_owned() } else { format!("{stem}_strict") }).into(),
            args: ast::FunctionArguments::List(ast::FunctionArgumentList { args, clauses, ..list.clone() }),
            ..function.clone()
        };
        self.call(&call, context)
    }
}
