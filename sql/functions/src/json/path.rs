//! Evaluation of SQL/JSON paths.

use std::borrow::Cow;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::hash_map::{Entry, HashMap};
use std::ops::RangeInclusive;
use std::rc::Rc;

use arrow::array::ArrayRef;
use drumlin_types::json::{Json, JsonKind, JsonPath, PathExpr, PathStep, write_list, write_string};
use drumlin_types::numeric::Numeric;
use drumlin_types::{Error, Result, SqlState, Type, bail, error, parse_bool, require_memory};
use itertools::Itertools;
use recursive::recursive;

use super::edit::copy;
use crate::call::check_value_bytes;
use crate::prepared::Prepared;
use crate::regex::{Matcher, matcher};
use crate::row::check_list_items;
use crate::{Call, Function, Output, Registry, unpack};

/// A part of the document or a computed value, as `jsonb` text.
type Item<'a> = Cow<'a, str>;

pub(super) fn register(r: &mut Registry) {
    register_standard(r);
    const PARAMETERS: &str = "target jsonb, path jsonpath, vars jsonb = {}, silent bool = false";
    r.function(&format!("jsonb_path_query jsonb_path_query_tz({PARAMETERS}) -> setof jsonb"), |c| {
        query(c, Matches::items)
    });
    r.function(&format!("jsonb_path_query_first jsonb_path_query_first_tz({PARAMETERS}) -> jsonb"), |c| {
        query(c, |matches| Ok(matches.items()?.into_iter().next()))
    });
    r.function(&format!("jsonb_path_query_array jsonb_path_query_array_tz({PARAMETERS}) -> jsonb"), |c| {
        query(c, |matches| {
            let mut array = String::new();
            write_list(['[', ']'], matches.items()?, &mut array, |item, out| copy(Json::trusted(&item), out))
                .map(|()| array)
        })
    });
    for signature in [&format!("jsonb_path_exists jsonb_path_exists_tz({PARAMETERS})"), "@?(jsonb, jsonpath)"] {
        r.function(&format!("{signature} -> bool"), |c| query(c, Matches::exist));
    }
    for signature in [&format!("jsonb_path_match jsonb_path_match_tz({PARAMETERS})"), "@@(jsonb, jsonpath)"] {
        r.function(&format!("{signature} -> bool"), |c| query(c, Matches::truth));
    }
}

/// The functions of the SQL standard. They read text as well, and take a failure for a missing value.
fn register_standard(r: &mut Registry) {
    fn only_item(matches: Matches) -> Option<String> {
        matches.all_or_none().into_iter().exactly_one().ok()
    }
    type Kernel = fn(&Call) -> Result<ArrayRef>;
    let functions: [(&str, Type, Kernel); 3] = [
        ("json_exists", Type::Bool, |c| query(c, |matches| Ok(matches.exist()? == Some(true)))),
        ("json_query", Type::Jsonb, |c| query(c, |matches| Ok(only_item(matches)))),
        ("json_value", Type::Text, |c| {
            let scalar = |item: String| match Json::trusted(&item) {
                json if json.kind() == JsonKind::Bool => Some(item[..1].to_owned()),
                json => json.to_text().filter(|_| !json.is_container()).map(Cow::into_owned),
            };
            query(c, |matches| Ok(only_item(matches).and_then(scalar)))
        }),
    ];
    for (name, ty, kernel) in functions {
        r.rewrite(&format!("{name}(any, any) -> {ty}"), move |args| {
            let [document, path] = unpack(args)?;
            Ok(Function::new(name, kernel)
                .call([document.cast_to(&Type::Jsonb)?, path.cast_to(&Type::JsonPath)?], ty.clone()))
        });
    }
    r.function("json_table_rows(jsonb, jsonpath) -> setof jsonb", |c| query(c, |matches| Ok(matches.all_or_none())));
}

/// What a path found in one document.
struct Matches {
    found: Vec<String>,
    /// What ended the search early.
    failure: Option<Error>,
    /// Whether a failure is kept from the client, as it always is by the operators.
    is_silent: bool,
    is_strict: bool,
}

impl Matches {
    /// After a silent failure, these are the items from before it.
    fn items(self) -> Result<Vec<String>> {
        self.failure.filter(|_| !self.is_silent).map_or(Ok(self.found), Err)
    }

    fn all_or_none(self) -> Vec<String> {
        if self.failure.is_some() { Vec::new() } else { self.found }
    }

    /// In lax mode the first item decides, whatever follows it.
    fn exist(self) -> Result<Option<bool>> {
        if self.failure.is_none() || (!self.is_strict && !self.found.is_empty()) {
            return Ok(Some(!self.found.is_empty()));
        }
        self.items().map(|_| None)
    }

    fn truth(self) -> Result<Option<bool>> {
        let is_silent = self.is_silent;
        match &self.items()?[..] {
            [only] if matches!(only.as_str(), "true" | "false" | "null") => Ok(only.parse().ok()),
            _ if is_silent => Ok(None),
            _ => bail!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected"),
        }
    }
}

fn query<R: Output>(c: &Call, finish: impl Fn(Matches) -> Result<R>) -> Result<ArrayRef> {
    let (documents, paths) = (c.column::<Json>(0)?, c.column::<&str>(1)?);
    let (variables, silent) = (c.optional_column::<Json>(2)?, c.optional_column::<bool>(3)?);
    let (mut parsed, regexes) = (Prepared::by(JsonPath::parse), Regexes::default());
    c.map_rows(|row| {
        let JsonPath { is_strict, ref expr } = *parsed.get(paths.get(row))?;
        let (root, variables) = (documents.get(row), variables.as_ref().map_or(Json::NULL, |column| column.get(row)));
        if c.arity() > 2 && variables.kind() != JsonKind::Object {
            bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object");
        }
        let scope = Scope {
            call: c,
            regexes: &regexes,
            root,
            variables,
            current: root.text(),
            last: 0,
            is_strict,
            is_lenient: !is_strict,
        };
        let mut found = Vec::new();
        let failure = match scope.find(expr, &mut found) {
            Err(error) if !is_data_error(&error) => return Err(error),
            outcome => outcome.err(),
        };
        check_value_bytes(found.iter().map(|item| item.len()).sum())?;
        let is_silent = silent.as_ref().is_none_or(|column| column.get(row));
        finish(Matches { found: found.into_iter().map(Cow::into_owned).collect(), failure, is_silent, is_strict })
    })
}

/// Whether the document is at fault, and not the path or the session.
fn is_data_error(error: &Error) -> bool {
    error.state.code().starts_with("22") && error.state != SqlState::INVALID_REGULAR_EXPRESSION
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    call: &'a Call<'a>,
    regexes: &'a Regexes,
    root: Json<'a>,
    variables: Json<'a>,
    current: &'a str,
    /// The last index of the array being subscripted.
    last: i64,
    is_strict: bool,
    /// Whether a step that does not fit its item finds nothing, instead of failing.
    is_lenient: bool,
}

/// The patterns of `like_regex`, each compiled once for a batch.
#[derive(Default)]
struct Regexes(RefCell<HashMap<(String, String), Rc<Matcher>>>);

impl Regexes {
    /// The flags are XQuery's, in which `s` lets a dot match a newline and `m` lets the anchors match at one.
    fn get(&self, c: &Call, pattern: &str, flags: &str) -> Result<Rc<Matcher>> {
        Ok(match self.0.borrow_mut().entry((pattern.to_owned(), flags.to_owned())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let newlines = match (flags.contains('s'), flags.contains('m')) {
                    (false, false) => "p",
                    (false, true) => "n",
                    (true, false) => "s",
                    (true, true) => "w",
                };
                let flags: String = flags.matches(['i', 'q']).chain([newlines]).collect();
                new.insert(matcher(c, pattern, &flags)?.into()).clone()
            }
        })
    }
}

fn string_item(text: &str) -> Item<'static> {
    let mut item = String::new();
    write_string(text, &mut item);
    item.into()
}

fn number_item(number: impl ToString) -> Item<'static> {
    number.to_string().into()
}

#[recursive]
fn descend<'a>(json: Json<'a>, depth: u32, levels: &RangeInclusive<u32>, found: &mut Vec<Item<'a>>) {
    // The level `last` is that of the leaves.
    if levels.contains(&depth) || (*levels.start() == u32::MAX && depth > 0 && !json.is_container()) {
        found.push(json.text().into());
    }
    let parts = json.members().map(|(_, value)| value).chain(json.elements());
    parts.take_while(|_| depth < *levels.end()).for_each(|part| descend(part, depth + 1, levels, found));
}

/// An object's members, each as an object of its own.
fn key_values(json: Json) -> Result<Vec<Item<'static>>> {
    if json.kind() != JsonKind::Object {
        bail!(SQL_JSON_OBJECT_NOT_FOUND, "jsonpath item method .keyvalue() can only be applied to an object");
    }
    let pair = |(key, value): (Cow<str>, Json)| {
        format!(r#"{{"id": 0, "key": {}, "value": {}}}"#, string_item(&key), value.text())
    };
    Ok(json.members().map(|member| pair(member).into()).collect())
}

/// Whether a path takes the step `.**` on its way.
fn descends(mut expr: &PathExpr) -> bool {
    while let PathExpr::Step(source, step) = expr {
        if matches!(step, PathStep::Descendants(_)) {
            return true;
        }
        expr = source;
    }
    false
}

impl<'a> Scope<'a> {
    /// Appends the items of an expression. After an error, those that come before it are there.
    #[recursive]
    fn find(self, expr: &'a PathExpr, found: &mut Vec<Item<'a>>) -> Result<()> {
        let item = match expr {
            PathExpr::Root => self.root.text().into(),
            PathExpr::Current => self.current.into(),
            PathExpr::Literal(text) => text.into(),
            PathExpr::Last => number_item(self.last),
            PathExpr::Variable(name) => self
                .variables
                .get(name)
                .ok_or_else(|| error!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\""))?
                .text()
                .into(),
            PathExpr::Step(source, step) => return self.find_after(source, step, found),
            PathExpr::Unary(sign @ ("+" | "-"), operand) => {
                for item in self.unwrapped(operand)? {
                    let Some(number) = Json::trusted(&item).as_number() else {
                        bail!(
                            SQL_JSON_NUMBER_NOT_FOUND,
                            "operand of unary jsonpath operator {sign} is not a numeric value"
                        );
                    };
                    found.push(number_item(if *sign == "-" { number.neg() } else { number }));
                }
                return Ok(());
            }
            PathExpr::Binary(operator, left, right) if !expr.is_predicate() => {
                let (left, right) = (self.number(left)?, self.number(right)?);
                number_item(match *operator {
                    "+" => left.add(&right),
                    "-" => left.sub(&right),
                    "*" => left.mul(&right),
                    "/" => left.div(&right),
                    _ => left.rem(&right),
                }?)
            }
            _ => self.test(expr)?.map_or("null", |is_true| if is_true { "true" } else { "false" }).into(),
        };
        found.push(item);
        Ok(())
    }

    /// Takes a step from each item of `source`, even from those that come before an error in it.
    fn find_after(self, source: &'a PathExpr, step: &'a PathStep, found: &mut Vec<Item<'a>>) -> Result<()> {
        let mut items = Vec::new();
        let outcome = self.find(source, &mut items);
        // What `.**` finds is of every shape, so no later step has to fit it.
        let scope = Scope { is_lenient: self.is_lenient || descends(source), ..self };
        for item in items {
            self.call.check_cancelled()?;
            require_memory(found.len() * size_of::<Item>())?;
            match item {
                Cow::Borrowed(text) => scope.step(Json::trusted(text), step, found)?,
                Cow::Owned(text) => {
                    let mut parts = Vec::new();
                    let outcome = scope.step(Json::trusted(&text), step, &mut parts);
                    found.extend(parts.into_iter().map(|part| Cow::Owned(part.into_owned())));
                    outcome?;
                }
            }
        }
        outcome
    }

    fn evaluate(self, expr: &'a PathExpr) -> Result<Vec<Item<'a>>> {
        let mut found = Vec::new();
        self.find(expr, &mut found).map(|()| found)
    }

    /// In lax mode, arrays give way to their elements.
    fn unwrapped(self, expr: &'a PathExpr) -> Result<Vec<Item<'a>>> {
        let unwrap = |item: Item<'a>| match Json::trusted(&item) {
            array if array.kind() == JsonKind::Array && !self.is_strict => {
                array.elements().map(|element| element.text().to_owned().into()).collect()
            }
            _ => vec![item],
        };
        Ok(self.evaluate(expr)?.into_iter().flat_map(unwrap).collect())
    }

    fn number(self, expr: &'a PathExpr) -> Result<Numeric> {
        let number = if let [only] = &self.unwrapped(expr)?[..] { Json::trusted(only).as_number() } else { None };
        number.ok_or_else(|| {
            error!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "operand of jsonpath operator is not a single numeric value")
        })
    }

    fn index(self, expr: &'a PathExpr) -> Result<i64> {
        let number = if let [only] = &self.evaluate(expr)?[..] { Json::trusted(only).as_number() } else { None };
        let index = number.and_then(|number| i32::try_from(number.trunc(0).to_decimal(0)?).ok());
        index.map(i64::from).ok_or_else(|| {
            error!(
                INVALID_SQL_JSON_SUBSCRIPT,
                "jsonpath array subscript is not a single number in the range of integer"
            )
        })
    }

    fn step(self, json: Json<'a>, step: &'a PathStep, found: &mut Vec<Item<'a>>) -> Result<()> {
        let takes_arrays = matches!(
            step,
            PathStep::Descendants(_) | PathStep::AnyElement | PathStep::Elements(_) | PathStep::Method("type" | "size")
        );
        let targets = if json.kind() == JsonKind::Array && !self.is_strict && !takes_arrays {
            json.elements().collect()
        } else {
            vec![json]
        };
        for json in targets {
            let elements =
                || json.elements().chain((json.kind() != JsonKind::Array && !self.is_strict).then_some(json));
            match step {
                PathStep::Member(key) => match json.get(key) {
                    None if !self.is_lenient => {
                        bail!(SQL_JSON_MEMBER_NOT_FOUND, "JSON object does not contain key \"{key}\"")
                    }
                    value => found.extend(value.map(|value| value.text().into())),
                },
                PathStep::AnyMember if !self.is_lenient && json.kind() != JsonKind::Object => {
                    bail!(
                        SQL_JSON_OBJECT_NOT_FOUND,
                        "jsonpath wildcard member accessor can only be applied to an object"
                    )
                }
                PathStep::AnyElement | PathStep::Elements(_) | PathStep::Method("size")
                    if !self.is_lenient && json.kind() != JsonKind::Array =>
                {
                    bail!(SQL_JSON_ARRAY_NOT_FOUND, "jsonpath array accessor can only be applied to an array")
                }
                PathStep::AnyMember => found.extend(json.members().map(|(_, value)| value.text().into())),
                PathStep::AnyElement => found.extend(elements().map(|element| element.text().into())),
                PathStep::Descendants(levels) => descend(json, 0, levels, found),
                PathStep::Elements(ranges) => {
                    let last = elements().count() as i64 - 1;
                    let index = |expr: &'a PathExpr| Scope { last, ..self }.index(expr);
                    for (start, end) in ranges {
                        let range = index(start)?..=index(end.as_ref().unwrap_or(start))?;
                        if !self.is_lenient && (range.is_empty() || *range.start() < 0 || *range.end() > last) {
                            bail!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is out of bounds");
                        }
                        found.extend(
                            elements()
                                .zip(0..)
                                .filter(|(_, index)| range.contains(index))
                                .map(|(element, _)| element.text().into()),
                        );
                    }
                }
                PathStep::Filter(condition) => {
                    let is_kept = Scope { current: json.text(), ..self }.test(condition)? == Some(true);
                    found.extend(is_kept.then(|| json.text().into()));
                }
                PathStep::Method("size") if self.is_strict && json.kind() != JsonKind::Array => {}
                PathStep::Method("size") => found.push(number_item(elements().count())),
                PathStep::Method("keyvalue") => found.extend(key_values(json)?),
                PathStep::Method(name) => found.push(method(name, json)?),
            }
        }
        Ok(())
    }

    /// A predicate is unknown where evaluating its operands fails.
    #[recursive]
    fn test(self, expr: &'a PathExpr) -> Result<Option<bool>> {
        let outcome = match expr {
            PathExpr::Unary("!", operand) => return Ok(self.test(operand)?.map(|is_true| !is_true)),
            PathExpr::Unary("is unknown", operand) => return Ok(Some(self.test(operand)?.is_none())),
            PathExpr::Binary(operator @ ("&&" | "||"), left, right) => {
                let (decisive, first) = (Some(*operator == "||"), self.test(left)?);
                let second = if first == decisive { decisive } else { self.test(right)? };
                return Ok(if second == decisive { decisive } else { first.and(second) });
            }
            PathExpr::Unary("exists", operand) => {
                let mut found = Vec::new();
                match self.find(operand, &mut found) {
                    Err(error) if self.is_strict || found.is_empty() || !is_data_error(&error) => Err(error),
                    _ => Ok(Some(!found.is_empty())),
                }
            }
            PathExpr::Binary(operator, left, right) => self.unwrapped(left).and_then(|left| {
                let right = if *operator == "starts with" { self.evaluate(right) } else { self.unwrapped(right) }?;
                check_list_items(left.len().saturating_mul(right.len()))?;
                Ok(self.any(left.iter().flat_map(|left| {
                    right.iter().map(|right| compare(operator, Json::trusted(left), Json::trusted(right)))
                })))
            }),
            PathExpr::LikeRegex { text, pattern, flags } => {
                let matches = self.regexes.get(self.call, pattern, flags)?;
                self.unwrapped(text).and_then(|items| {
                    let outcomes = items.iter().map(|item| Json::trusted(item).as_string().map(|text| matches(&text)));
                    outcomes.map(Option::transpose).process_results(|outcomes| self.any(outcomes))
                })
            }
            _ => bail!(INTERNAL_ERROR, "a jsonpath filter must be a predicate"),
        };
        outcome.or_else(|error| if is_data_error(&error) { Ok(None) } else { Err(error) })
    }

    /// Whether any outcome is true. In strict mode, one unknown makes the whole unknown.
    fn any(self, outcomes: impl Iterator<Item = Option<bool>>) -> Option<bool> {
        let outcomes: Vec<_> = outcomes.collect();
        let is_true = outcomes.contains(&Some(true));
        (!outcomes.contains(&None) || (is_true && !self.is_strict)).then_some(is_true)
    }
}

fn compare(operator: &str, left: Json, right: Json) -> Option<bool> {
    let order = match (left.kind(), right.kind()) {
        _ if operator == "starts with" => return Some(left.as_string()?.starts_with(&*right.as_string()?)),
        (JsonKind::Null, JsonKind::Null) => Ordering::Equal,
        (JsonKind::Null, _) | (_, JsonKind::Null) => return Some(operator == "!="),
        (JsonKind::Number, JsonKind::Number) => left.as_number().cmp(&right.as_number()),
        (JsonKind::String, JsonKind::String) | (JsonKind::Bool, JsonKind::Bool) => left.to_text().cmp(&right.to_text()),
        _ => return None,
    };
    Some(match operator {
        "==" => order.is_eq(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => order.is_ne(),
    })
}

fn method(name: &str, json: Json) -> Result<Item<'static>> {
    let text = json.to_text().filter(|_| !json.is_container());
    let parsed = || Numeric::parse(text.as_deref()?).ok().filter(Numeric::is_finite);
    let item = match name {
        "type" => Some(string_item(json.kind().name())),
        "string" => text.as_deref().map(string_item),
        "boolean" if json.kind() == JsonKind::Number => json.text().parse::<i32>().ok().map(|it| number_item(it != 0)),
        "boolean" => text.as_deref().and_then(|text| parse_bool(text).ok()).map(number_item),
        "double" => parsed().and_then(|number| {
            let float =
                Some(number.to_f64()).filter(|float| float.is_finite() && (*float == 0.0) == number.is_zero())?;
            Some(number_item(if json.kind() == JsonKind::String { Numeric::from_f64(float) } else { number }))
        }),
        "number" | "decimal" => parsed().map(number_item),
        "integer" | "bigint" => {
            let whole = if json.kind() == JsonKind::String {
                text.as_deref().and_then(|it| it.trim().parse().ok())
            } else {
                parsed().and_then(|it| it.to_decimal(0))
            };
            let bits = if name == "integer" { 31 } else { 63 };
            whole.filter(|whole: &i128| (-(1 << bits)..1 << bits).contains(whole)).map(number_item)
        }
        "abs" => json.as_number().map(|number| number_item(number.abs())),
        "floor" => json.as_number().map(|number| number_item(number.floor(0))),
        _ => json.as_number().map(|number| number_item(number.ceil(0))),
    };
    item.ok_or_else(|| {
        error!(NON_NUMERIC_SQL_JSON_ITEM, "jsonpath item method .{name}() cannot be applied to {}", json.text())
    })
}
