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
use drumlin_types::{Result, Type, bail, error, parse_bool, require_memory};
use itertools::Itertools;
use recursive::recursive;
use regex::{Regex, RegexBuilder};

use super::edit::copy;
use crate::call::check_value_bytes;
use crate::prepared::Prepared;
use crate::row::check_list_items;
use crate::{Call, Function, Output, Registry, SessionHooks, unpack};

const PREDICATES: [&str; 10] = ["||", "&&", "==", "!=", "<>", "<=", ">=", "<", ">", "starts with"];

/// A part of the document or a computed value, as `jsonb` text.
type Item<'a> = Cow<'a, str>;

pub(super) fn register(r: &mut Registry) {
    register_standard(r);
    const PARAMETERS: &str = "target jsonb, path jsonpath, vars jsonb = {}, silent bool = false";
    r.function(&format!("jsonb_path_query jsonb_path_query_tz({PARAMETERS}) -> setof jsonb"), |c| {
        query(c, |items| Ok(items.unwrap_or_default()))
    });
    r.function(&format!("jsonb_path_query_first jsonb_path_query_first_tz({PARAMETERS}) -> jsonb"), |c| {
        query(c, |items| Ok(items.into_iter().flatten().next()))
    });
    r.function(&format!("jsonb_path_query_array jsonb_path_query_array_tz({PARAMETERS}) -> jsonb"), |c| {
        query(c, |items| {
            let mut array = String::new();
            write_list(['[', ']'], items.iter().flatten(), &mut array, |item, out| copy(Json::trusted(item), out))
                .map(|()| array)
        })
    });
    for signature in [&format!("jsonb_path_exists jsonb_path_exists_tz({PARAMETERS})"), "@?(jsonb, jsonpath)"] {
        r.function(&format!("{signature} -> bool"), |c| query(c, |items| Ok(items.map(|items| !items.is_empty()))));
    }
    for signature in [&format!("jsonb_path_match jsonb_path_match_tz({PARAMETERS})"), "@@(jsonb, jsonpath)"] {
        r.function(&format!("{signature} -> bool"), |c| {
            query(c, |items| match items.as_deref() {
                Some([only]) if matches!(only.as_str(), "true" | "false" | "null") => Ok(only.parse::<bool>().ok()),
                Some(_) if c.arity() > 2 && c.constant(3)? != Some(true) => {
                    bail!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected")
                }
                _ => Ok(None),
            })
        });
    }
}

/// The functions of the SQL standard. They read text as well, and take a failure for a missing value.
fn register_standard(r: &mut Registry) {
    fn only_item(items: Option<Vec<String>>) -> Option<String> {
        items?.into_iter().exactly_one().ok()
    }
    type Kernel = fn(&Call) -> Result<ArrayRef>;
    let functions: [(&str, Type, Kernel); 3] = [
        ("json_exists", Type::Bool, |c| query(c, |items| Ok(items.is_some_and(|items| !items.is_empty())))),
        ("json_query", Type::Jsonb, |c| query(c, |items| Ok(only_item(items)))),
        ("json_value", Type::Text, |c| {
            let scalar = |item: String| match Json::trusted(&item) {
                json if json.kind() == JsonKind::Bool => Some(item[..1].to_owned()),
                json => json.to_text().filter(|_| !json.is_container()).map(Cow::into_owned),
            };
            query(c, |items| Ok(only_item(items).and_then(scalar)))
        }),
    ];
    for (name, ty, kernel) in functions {
        r.rewrite(&format!("{name}(any, any) -> {ty}"), move |args| {
            let [document, path] = unpack(args)?;
            Ok(Function::new(name, kernel)
                .call([document.cast_to(&Type::Jsonb)?, path.cast_to(&Type::JsonPath)?], ty.clone()))
        });
    }
}

/// `finish` gets no items after an error that is silenced, as all of the operators' are.
fn query<R: Output>(c: &Call, finish: impl Fn(Option<Vec<String>>) -> Result<R>) -> Result<ArrayRef> {
    let (documents, paths) = (c.column::<Json>(0)?, c.column::<&str>(1)?);
    let (variables, silent) = (c.optional_column::<Json>(2)?, c.optional_column::<bool>(3)?);
    let (mut parsed, regexes) = (Prepared::by(JsonPath::parse), Regexes::default());
    c.map_rows(|row| {
        let path = &*parsed.get(paths.get(row))?;
        let (root, variables) = (documents.get(row), variables.as_ref().map_or(Json::NULL, |column| column.get(row)));
        if c.arity() > 2 && variables.kind() != JsonKind::Object {
            bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object");
        }
        let scope = Scope {
            session: &*c.context().hooks,
            regexes: &regexes,
            root,
            variables,
            current: root.text(),
            last: None,
            is_strict: path.is_strict,
        };
        match scope.evaluate(&path.expr) {
            Ok(items) => {
                check_value_bytes(items.iter().map(|item| item.len()).sum())?;
                finish(Some(items.into_iter().map(Cow::into_owned).collect()))
            }
            Err(error) if is_data_error(&error) && silent.as_ref().is_none_or(|column| column.get(row)) => finish(None),
            Err(error) => Err(error),
        }
    })
}

fn is_data_error(error: &drumlin_types::Error) -> bool {
    error.state.code().starts_with("22")
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    session: &'a dyn SessionHooks,
    regexes: &'a Regexes,
    root: Json<'a>,
    variables: Json<'a>,
    current: &'a str,
    /// The last index of the array being subscripted.
    last: Option<i64>,
    is_strict: bool,
}

/// The patterns of `like_regex`, each compiled once for a batch.
#[derive(Default)]
struct Regexes(RefCell<HashMap<(String, String), Rc<Regex>>>);

impl Regexes {
    fn get(&self, pattern: &str, flags: &str) -> Result<Rc<Regex>> {
        Ok(match self.0.borrow_mut().entry((pattern.to_owned(), flags.to_owned())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let regex =
                    RegexBuilder::new(&if flags.contains('q') { regex::escape(pattern) } else { pattern.to_owned() })
                        .case_insensitive(flags.contains('i'))
                        .multi_line(flags.contains('m'))
                        .dot_matches_new_line(flags.contains('s'))
                        .build()
                        .map_err(|cause| error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {cause}"))?;
                new.insert(regex.into()).clone()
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

impl<'a> Scope<'a> {
    #[recursive]
    fn evaluate(self, expr: &'a PathExpr) -> Result<Vec<Item<'a>>> {
        Ok(vec![match expr {
            PathExpr::Root => self.root.text().into(),
            PathExpr::Current => self.current.into(),
            PathExpr::Literal(text) => text.into(),
            PathExpr::Last => {
                number_item(self.last.ok_or_else(|| error!(SYNTAX_ERROR, "LAST is allowed only in array subscripts"))?)
            }
            PathExpr::Variable(name) => self
                .variables
                .get(name)
                .ok_or_else(|| error!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\""))?
                .text()
                .into(),
            PathExpr::Step(source, step) => {
                // What `.**` finds is of every shape, so a step that does not fit it is no error.
                let is_lenient = !self.is_strict || matches!(**source, PathExpr::Step(_, PathStep::Descendants(_)));
                let mut found = Vec::new();
                for item in self.evaluate(source)? {
                    self.session.check_cancelled()?;
                    require_memory(found.len() * size_of::<Item>())?;
                    match item {
                        Cow::Borrowed(text) => found.extend(self.step(Json::trusted(text), step, is_lenient)?),
                        Cow::Owned(text) => {
                            found.extend(
                                self.step(Json::trusted(&text), step, is_lenient)?
                                    .into_iter()
                                    .map(|item| Cow::Owned(item.into_owned())),
                            );
                        }
                    }
                }
                return Ok(found);
            }
            PathExpr::Unary(sign @ ("+" | "-"), operand) => {
                let signed = |item: &Item| match Json::trusted(item).as_number() {
                    Some(number) => Ok(number_item(if *sign == "-" { number.neg() } else { number })),
                    None => bail!(
                        SQL_JSON_NUMBER_NOT_FOUND,
                        "operand of unary jsonpath operator {sign} is not a numeric value"
                    ),
                };
                return self.unwrapped(operand)?.iter().map(signed).collect();
            }
            PathExpr::Binary(operator, left, right) if !PREDICATES.contains(operator) => {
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
        }])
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

    fn step(self, json: Json<'a>, step: &'a PathStep, is_lenient: bool) -> Result<Vec<Item<'a>>> {
        let takes_arrays = matches!(
            step,
            PathStep::Descendants(_) | PathStep::AnyElement | PathStep::Elements(_) | PathStep::Method("type" | "size")
        );
        let targets = if json.kind() == JsonKind::Array && !self.is_strict && !takes_arrays {
            json.elements().collect()
        } else {
            vec![json]
        };
        let mut found = Vec::new();
        for json in targets {
            let elements =
                || json.elements().chain((json.kind() != JsonKind::Array && !self.is_strict).then_some(json));
            match step {
                PathStep::Member(key) => match json.get(key) {
                    None if !is_lenient => {
                        bail!(SQL_JSON_MEMBER_NOT_FOUND, "JSON object does not contain key \"{key}\"")
                    }
                    value => found.extend(value.map(|value| value.text().into())),
                },
                PathStep::AnyMember if !is_lenient && json.kind() != JsonKind::Object => {
                    bail!(
                        SQL_JSON_OBJECT_NOT_FOUND,
                        "jsonpath wildcard member accessor can only be applied to an object"
                    )
                }
                PathStep::AnyElement | PathStep::Elements(_) | PathStep::Method("size")
                    if !is_lenient && json.kind() != JsonKind::Array =>
                {
                    bail!(SQL_JSON_ARRAY_NOT_FOUND, "jsonpath array accessor can only be applied to an array")
                }
                PathStep::AnyMember => found.extend(json.members().map(|(_, value)| value.text().into())),
                PathStep::AnyElement => found.extend(elements().map(|element| element.text().into())),
                PathStep::Descendants(levels) => descend(json, 0, levels, &mut found),
                PathStep::Elements(ranges) => {
                    let last = elements().count() as i64 - 1;
                    let index = |expr: &'a PathExpr| {
                        let index = Scope { last: Some(last), ..self }
                            .number(expr)
                            .ok()
                            .and_then(|index| index.trunc(0).to_decimal(0));
                        index.ok_or_else(|| {
                            error!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is not a single numeric value")
                        })
                    };
                    for (start, end) in ranges {
                        let range = index(start)?..=index(end.as_ref().unwrap_or(start))?;
                        if !is_lenient && (range.is_empty() || *range.start() < 0 || *range.end() > last.into()) {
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
                PathStep::Method("size") => found.push(number_item(elements().count())),
                PathStep::Method("keyvalue") => found.extend(key_values(json)?),
                PathStep::Method(name) => found.push(method(name, json)?),
            }
        }
        Ok(found)
    }

    /// A predicate is unknown where evaluating its operands fails.
    #[recursive]
    fn test(self, expr: &'a PathExpr) -> Result<Option<bool>> {
        let outcome = match expr {
            PathExpr::Unary("!", operand) => return Ok(self.test(operand)?.map(|is_true| !is_true)),
            PathExpr::Unary("is unknown", operand) => return Ok(Some(self.test(operand)?.is_none())),
            PathExpr::Binary(operator @ ("&&" | "||"), left, right) => {
                let (decisive, sides) = (Some(*operator == "||"), [self.test(left)?, self.test(right)?]);
                return Ok(if sides.contains(&decisive) { decisive } else { sides[0].and(sides[1]) });
            }
            PathExpr::Unary("exists", operand) => self.evaluate(operand).map(|items| Some(!items.is_empty())),
            PathExpr::Binary(operator, left, right) if PREDICATES.contains(operator) => {
                self.unwrapped(left).and_then(|left| {
                    let right = self.unwrapped(right)?;
                    check_list_items(left.len().saturating_mul(right.len()))?;
                    Ok(self.any(left.iter().flat_map(|left| {
                        right.iter().map(|right| compare(operator, Json::trusted(left), Json::trusted(right)))
                    })))
                })
            }
            PathExpr::LikeRegex { text, pattern, flags } => {
                let regex = self.regexes.get(pattern, flags)?;
                self.unwrapped(text).map(|items| {
                    self.any(items.iter().map(|item| Json::trusted(item).as_string().map(|text| regex.is_match(&text))))
                })
            }
            _ => bail!(SYNTAX_ERROR, "a jsonpath filter must be a predicate"),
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
        (JsonKind::Null, _) | (_, JsonKind::Null) => return Some(matches!(operator, "!=" | "<>")),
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
        "boolean" => json
            .as_number()
            .map(|number| !number.is_zero())
            .or_else(|| parse_bool(text.as_deref()?).ok())
            .map(number_item),
        "double" if json.kind() == JsonKind::String => {
            parsed().map(|number| number_item(Numeric::from_f64(number.to_f64())))
        }
        "double" | "number" | "decimal" => parsed().map(number_item),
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
