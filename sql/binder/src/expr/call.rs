//! Function calls: scalar, set-returning and aggregate.
//!
//! Aggregates, window functions and `Expr::Unnest` (a set-returning call) are left inside the expression. The SELECT
//! that owns them lifts them out into plan nodes.

use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, GroupingSet};
use drumlin_functions::{self as functions, AggregateCall, Arguments, Kind, Lambda, SortKey, Typed};
use drumlin_types::{CastContext, Result, Type, bail, error};
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::column::record;
use super::{Clause, Context, direction};
use crate::names::is_keyword;
use crate::scope::Named;
use crate::{Binder, ident_name, object_name, plan};

const SYSTEM_SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];

/// GROUPING gives one bit of an integer to each argument.
const GROUPING_ARGUMENTS_MAX: usize = 31;

/// A function's name without its schema. All functions are built in.
pub(crate) fn function_name(name: &ast::ObjectName) -> Result<String> {
    let mut parts = object_name(name)?;
    let function = parts.pop().unwrap_or_default();
    match parts.last() {
        Some(schema) if !SYSTEM_SCHEMAS.contains(&schema.as_str()) => {
            bail!(UNDEFINED_FUNCTION, "function {schema}.{function} does not exist")
        }
        _ => Ok(function),
    }
}

/// What stands between a call's parentheses.
pub(super) struct ArgumentList<'f> {
    pub arguments: &'f [FunctionArg],
    distinct: bool,
    order_by: &'f [ast::OrderByExpr],
    pub null_treatment: Option<ast::NullTreatment>,
}

impl<'f> ArgumentList<'f> {
    fn of(function: &'f ast::Function) -> Result<Self> {
        let mut list = Self { arguments: &[], distinct: false, order_by: &[], null_treatment: function.null_treatment };
        let written = match &function.args {
            FunctionArguments::None => return Ok(list),
            FunctionArguments::Subquery(_) => {
                bail!(SYNTAX_ERROR, "a subquery as an argument needs its own parentheses")
            }
            FunctionArguments::List(written) => written,
        };
        list.arguments = &written.args;
        list.distinct = written.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for clause in &written.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(order_by) => list.order_by = order_by,
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => list.null_treatment = Some(*treatment),
                _ => bail!(FEATURE_NOT_SUPPORTED, "{clause} is not supported in a function call"),
            }
        }
        Ok(list)
    }

    fn is_star(&self) -> bool {
        matches!(self.arguments, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
    }
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &ast::Function, context: Context) -> Result<Typed> {
        let name = function_name(&function.name)?;
        if let ("array", FunctionArguments::Subquery(query)) = (name.as_str(), &function.args) {
            return self.array_subquery(query, context);
        }
        if let Some(value) = self.sql_json(&name, function, context)? {
            return Ok(value);
        }
        let list = ArgumentList::of(function)?;
        let kind = self.resolver.registry().kind(&name);
        match (kind, &function.over) {
            (Some(Kind::Aggregate | Kind::OrderedSet | Kind::Window) | None, Some(window)) => {
                self.window_call(&name, function, &list, window, context)
            }
            (Some(_), Some(_)) => {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "OVER specified, but {name} is not a window function nor an aggregate function"
                )
            }
            (Some(Kind::Window), None) if function.within_group.is_empty() => {
                bail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause")
            }
            (Some(Kind::Aggregate | Kind::OrderedSet | Kind::Window), None) => {
                self.aggregate(&name, function, &list, context)
            }
            (_, None) => {
                if kind.is_some() {
                    check_plain_call(&name, function, &list)?;
                }
                self.plain_call(&name, kind, list.arguments, context)
            }
        }
    }

    fn plain_call(
        &mut self,
        name: &str,
        kind: Option<Kind>,
        arguments: &[FunctionArg],
        context: Context,
    ) -> Result<Typed> {
        if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda))), arrays @ ..] = arguments {
            return self.lambda_call(name, lambda, arrays, context);
        }
        let registry = self.resolver.registry();
        if let Some(arguments) = with_quoted_keyword(name, arguments) {
            return registry.scalar(name, self.arguments(&arguments, context)?);
        }
        match name {
            "row" => functions::row(self.row_fields(arguments, context)?),
            "grouping" => self.grouping(arguments, context),
            "arrayjoin" => self.array_join(arguments, context),
            "tostartofinterval" | "tumblestart" if arguments.len() > 1 => {
                let mut bound = self.arguments(arguments, context)?;
                bound.named.push(("unit".to_owned(), Typed::text(written_unit(&arguments[1]))));
                registry.scalar(name, bound)
            }
            "coalesce" => registry.scalar(name, self.arguments(arguments, context.conditional("COALESCE"))?),
            _ if kind == Some(Kind::SetReturning) => {
                let arguments = self.arguments(arguments, context)?;
                set_returning(registry.set_returning(name, arguments)?, context.clause)
            }
            _ => {
                let mut arguments = self.arguments(arguments, context)?;
                // A field's name can be called on a row.
                if let (None, [row @ Typed { ty: Type::Record(_), .. }]) = (kind, &arguments.positional[..])
                    && let Ok(field) = functions::field(row.clone(), name)
                {
                    return Ok(field);
                }
                // A type's name can be called to cast: int8(x), date(x).
                if kind.is_none()
                    && arguments.positional.len() == 1
                    && let Ok(ty) = Type::from_postgres(name, &[])
                {
                    return self.cast(arguments.positional.remove(0), &ty, CastContext::Explicit);
                }
                if arguments.named.is_empty()
                    && let Some(value) = self.collated_call(name, &arguments.positional)?
                {
                    return Ok(value);
                }
                self.add_tokenizer(name, &mut arguments);
                registry.scalar(name, arguments)
            }
        }
    }

    /// ClickHouse's `arrayMap(x -> ..., array)` and its kin.
    fn lambda_call(
        &mut self,
        name: &str,
        written: &ast::LambdaFunction,
        arrays: &[FunctionArg],
        context: Context,
    ) -> Result<Typed> {
        let names: Vec<_> = written.params.iter().map(|parameter| ident_name(&parameter.name)).collect();
        let lambda = Lambda::new(&names, self.positional(arrays, context)?)?;
        let own = names.into_iter().zip(lambda.parameters()).map(|(name, value)| Named { name, value: value.clone() });
        let parameters: Vec<_> = context.lambda_parameters.iter().cloned().chain(own).collect();
        let clause = Clause { subqueries: false, ..Clause::plain("a lambda") };
        let body =
            self.bind(&written.body, Context { clause, lambda_parameters: &parameters, array_joins: None, ..context })?;
        lambda.call(name, body)
    }

    pub(crate) fn arguments(&mut self, written: &[FunctionArg], context: Context) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            let (name, value) = match argument {
                FunctionArg::Unnamed(value) => (None, value),
                FunctionArg::Named { name, arg, .. }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => {
                    (Some(ident_name(name)), arg)
                }
                FunctionArg::ExprNamed { .. } => {
                    bail!(FEATURE_NOT_SUPPORTED, "this kind of argument is not supported: {argument}")
                }
            };
            let value = match value {
                FunctionArgExpr::Expr(ast::Expr::Prefixed { prefix, value }) if ident_name(prefix) == "variadic" => {
                    arguments.variadic = true;
                    self.bind(value, context)?
                }
                FunctionArgExpr::Expr(value) => self.bind(value, context)?,
                FunctionArgExpr::QualifiedWildcard(table) => self.whole_row(table, context)?,
                _ => bail!(SYNTAX_ERROR, "syntax error at or near \"*\""),
            };
            match name {
                Some(name) => arguments.named.push((name, value)),
                None if arguments.named.is_empty() => arguments.positional.push(value),
                None => bail!(SYNTAX_ERROR, "positional argument cannot follow named argument"),
            }
        }
        Ok(arguments)
    }

    pub(super) fn positional(&mut self, written: &[FunctionArg], context: Context) -> Result<Vec<Typed>> {
        let arguments = self.arguments(written, context)?;
        if !arguments.named.is_empty() || arguments.variadic {
            bail!(FEATURE_NOT_SUPPORTED, "this function takes only positional arguments");
        }
        Ok(arguments.positional)
    }

    /// The arguments and modifiers of an aggregate or window function.
    pub(super) fn aggregate_call(
        &mut self,
        function: &ast::Function,
        list: &ArgumentList,
        context: Context,
    ) -> Result<AggregateCall> {
        let within_group = !function.within_group.is_empty();
        if within_group && (list.distinct || !list.order_by.is_empty()) {
            bail!(SYNTAX_ERROR, "cannot use DISTINCT or a second ORDER BY with WITHIN GROUP");
        }
        let args = if list.is_star() { Vec::new() } else { self.positional(list.arguments, context)? };
        let parameters = match &function.parameters {
            FunctionArguments::None => Vec::new(),
            FunctionArguments::List(parameters) => self.positional(&parameters.args, context)?,
            FunctionArguments::Subquery(_) => {
                bail!(SYNTAX_ERROR, "a subquery as an argument needs its own parentheses")
            }
        };
        let order_by = self.sort_keys(if within_group { &function.within_group } else { list.order_by }, context)?;
        let in_filter =
            context.with_clause(Clause { aggregates: context.clause.aggregates, ..Clause::plain("FILTER") });
        let filter =
            function.filter.as_ref().map(|filter| self.bind_condition(filter, in_filter, "FILTER")).transpose()?;
        Ok(AggregateCall { args, parameters, distinct: list.distinct, filter, order_by, within_group })
    }

    pub(super) fn sort_keys(&mut self, order_by: &[ast::OrderByExpr], context: Context) -> Result<Vec<SortKey>> {
        let sort_key = |item: &ast::OrderByExpr| {
            let value = self.apart_from_collation(|binder| binder.bind(&item.expr, context))?;
            let (ascending, nulls_first) = direction(item)?;
            Ok(SortKey { value: self.settle(value)?, ascending, nulls_first })
        };
        order_by.iter().map(sort_key).collect()
    }

    fn aggregate(
        &mut self,
        name: &str,
        function: &ast::Function,
        list: &ArgumentList,
        context: Context,
    ) -> Result<Typed> {
        if list.null_treatment.is_some() {
            bail!(WRONG_OBJECT_TYPE, "aggregate functions do not accept RESPECT/IGNORE NULLS");
        }
        let captured_before: Vec<_> = self.enclosing.iter().map(|enclosing| enclosing.captures.0.len()).collect();
        let inside = Clause { subqueries: context.clause.subqueries, ..Clause::plain(AGGREGATE_ARGUMENTS) };
        let call = self.aggregate_call(function, list, context.with_clause(inside))?;
        let mut value = self.resolve_aggregate(name, list.arguments, call)?;

        // An aggregate belongs to the innermost query whose columns it uses.
        let mut level = self.enclosing.len();
        while level > 0 && uses_only_outer_values(&value.expr) {
            level -= 1;
            value.expr = self.enclosing[level].captures.resolve(value.expr)?;
        }
        if level == self.enclosing.len() {
            return check_aggregate_allowed(context.clause).map(|()| value);
        }
        if !self.enclosing[level].allows_aggregates {
            bail!(GROUPING_ERROR, "aggregate functions are not allowed in this part of the outer query");
        }
        self.learn_parameter_types(&value.expr)?;
        for (enclosing, length) in self.enclosing.iter_mut().zip(captured_before).skip(level) {
            enclosing.captures.0.truncate(length);
        }
        Ok(self.capture(level, value))
    }

    /// `GROUPING(a, b)`, carried as a `GroupingSet` of its arguments until the grouping is known.
    fn grouping(&mut self, arguments: &[FunctionArg], context: Context) -> Result<Typed> {
        if !context.clause.aggregates {
            bail!(GROUPING_ERROR, "grouping operations are not allowed in {}", context.clause.name);
        }
        if !(1..=GROUPING_ARGUMENTS_MAX).contains(&arguments.len()) {
            bail!(TOO_MANY_ARGUMENTS, "GROUPING takes from 1 to {GROUPING_ARGUMENTS_MAX} arguments");
        }
        let arguments = self.positional(arguments, context)?.into_iter().map(|argument| argument.expr).collect();
        Ok(Typed::new(Expr::GroupingSet(GroupingSet::Rollup(arguments)), Type::Integer))
    }

    /// ClickHouse's `arrayJoin`. It multiplies the rows of FROM, so unlike `unnest` it may stand in any clause, and
    /// two of them give all pairs.
    fn array_join(&mut self, arguments: &[FunctionArg], context: Context) -> Result<Typed> {
        let arguments = self.positional(arguments, context)?;
        let lists = self.resolver.registry().set_returning("arrayJoin", arguments)?;
        let needs_groups =
            |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_));
        let (Some(array_joins), [(_, list)]) = (context.array_joins, &lists[..]) else {
            return set_returning(lists, context.clause);
        };
        if plan::contains(&list.expr, &mut |part| needs_groups(part)) {
            return set_returning(lists, context.clause);
        }
        self.learn_parameter_types(&list.expr)?;
        let mut array_joins = array_joins.borrow_mut();
        let index = array_joins.iter().position(|(known, _)| *known == list.expr).unwrap_or_else(|| {
            array_joins.push((list.expr.clone(), self.new_field("arrayJoin", list.ty.arrow())));
            array_joins.len() - 1
        });
        Ok(Typed::new(plan::column(&array_joins[index].1), list.ty.clone()))
    }
}

pub(super) const AGGREGATE_ARGUMENTS: &str = "the arguments of an aggregate function";

/// The arguments with their bare keyword made text, for `normalize(s, NFC)` and ClickHouse's `dateDiff(day, a, b)`.
fn with_quoted_keyword(name: &str, arguments: &[FunctionArg]) -> Option<Vec<FunctionArg>> {
    const UNITS: [&str; 10] =
        ["microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];
    let (position, keywords): (_, &[&str]) = match (name.replace('_', "").as_str(), arguments.len()) {
        ("normalize", 2) => (1, &["nfc", "nfd", "nfkc", "nfkd"]),
        ("datediff" | "timestampdiff" | "dateadd" | "datesub" | "timestampadd" | "timestampsub", 3) => (0, &UNITS),
        _ => return None,
    };
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(written)) = &arguments[position] else { return None };
    let keyword = keywords.iter().find(|keyword| is_keyword(written, keyword))?;
    let text = if position == 0 { (*keyword).to_owned() } else { keyword.to_ascii_uppercase() };
    let mut arguments = arguments.to_vec();
    arguments[position] =
        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::value(ast::Value::SingleQuotedString(text))));
    Some(arguments)
}

/// The last word of `INTERVAL 7 DAY` or `toIntervalDay(7)`. ClickHouse's buckets depend on it, and the value forgets it.
fn written_unit(interval: &FunctionArg) -> String {
    let text = interval.to_string().to_ascii_lowercase();
    let word = text.rsplit(|letter: char| !letter.is_ascii_alphabetic()).find(|word| !word.is_empty());
    word.unwrap_or_default().trim_start_matches("tointerval").to_owned()
}

fn check_aggregate_allowed(clause: Clause) -> Result<()> {
    match clause {
        Clause { aggregates: true, .. } => Ok(()),
        Clause { name: AGGREGATE_ARGUMENTS, .. } => bail!(GROUPING_ERROR, "aggregate function calls cannot be nested"),
        Clause { name, .. } => bail!(GROUPING_ERROR, "aggregate functions are not allowed in {name}"),
    }
}

fn uses_only_outer_values(expr: &Expr) -> bool {
    !expr.any_column_refs() && plan::contains(expr, &mut |part| matches!(part, Expr::OuterReferenceColumn(..)))
}

fn set_returning(lists: Vec<(String, Typed)>, clause: Clause) -> Result<Typed> {
    if !clause.set_returning {
        let error = error!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {}", clause.name);
        return Err(error.with_hint("You might be able to move the set-returning function into a LATERAL FROM item."));
    }
    let item = |(name, list): (String, Typed)| Named {
        name,
        value: Typed::new(Expr::Unnest(Unnest::new(list.expr)), list.ty),
    };
    let mut columns: Vec<_> = lists.into_iter().map(item).collect();
    if columns.len() == 1 { Ok(columns.remove(0).value) } else { record(columns) }
}

fn check_plain_call(name: &str, function: &ast::Function, list: &ArgumentList) -> Result<()> {
    let modifiers = [
        (list.is_star(), "*"),
        (list.distinct, "DISTINCT"),
        (!list.order_by.is_empty(), "ORDER BY"),
        (!function.within_group.is_empty(), "WITHIN GROUP"),
        (function.filter.is_some(), "FILTER"),
        (list.null_treatment.is_some(), "RESPECT/IGNORE NULLS"),
        (function.parameters != FunctionArguments::None, "a list of parameters"),
    ];
    match modifiers.iter().find(|(is_there, _)| *is_there) {
        Some((_, modifier)) => {
            bail!(WRONG_OBJECT_TYPE, "{modifier} specified, but {name} is not an aggregate function")
        }
        None => Ok(()),
    }
}
