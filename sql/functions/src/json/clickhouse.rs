//! ClickHouse's `JSONExtract` family. It reads any text, and gives a default where there is no such value.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use drumlin_types::json::{Json, JsonKind};
use drumlin_types::{ColumnReader, ColumnWriter, Result, Type, bail, error, zero_value};

use super::edit::Layout;
use crate::array::element_of;
use crate::call::Column;
use crate::{Call, Function, Output, Registry, Typed, scalar};

type Kernel = fn(&Call) -> Result<ArrayRef>;

pub(super) fn register(r: &mut Registry) {
    let functions: [(&str, Type, Kernel); 12] = [
        ("isValidJSON", Type::Bool, |c| extract(c, |found| found.is_some())),
        ("JSONHas", Type::Bool, |c| extract(c, |found| found.is_some())),
        ("JSONLength", Type::UInt64, |c| {
            extract(c, |found| found.map_or(0, |json| (json.members().count() + json.elements().count()) as u64))
        }),
        ("JSONType", Type::Text, |c| extract(c, type_name)),
        ("JSONExtractString", Type::Text, |c| extract(c, string)),
        ("JSONExtractInt", Type::BigInt, |c| extract(c, integer::<i64>)),
        ("JSONExtractUInt", Type::UInt64, |c| extract(c, integer::<u64>)),
        ("JSONExtractFloat", Type::Double, |c| extract(c, float)),
        ("JSONExtractBool", Type::Bool, |c| extract(c, |found| float(found) != 0.0)),
        ("JSONExtractRaw", Type::Text, |c| extract(c, |found| found.map(compact).unwrap_or_default())),
        ("JSONExtractKeys", Type::array(Type::Text), |c| {
            extract(c, |found| found.into_iter().flat_map(Json::members).map(|(key, _)| key).collect::<Vec<_>>())
        }),
        ("JSONExtractArrayRaw", Type::array(Type::Text), |c| {
            extract(c, |found| found.into_iter().flat_map(Json::elements).map(compact).collect::<Vec<_>>())
        }),
    ];
    for (names, ty, kernel) in functions {
        let function = Function::new(names.split(' ').next().unwrap_or(names), kernel);
        r.rewrite(
            &format!("{names}(variadic any) -> {}", ty.clickhouse_name().replace("Array(String)", "text[]")),
            move |args| Ok(function.call(document_and_steps(args)?, ty.clone())),
        );
    }
    for (kind, result) in [
        ("Has", "bool"),
        ("ExtractString", "text"),
        ("ExtractRaw", "text"),
        ("ExtractInt", "int8"),
        ("ExtractUInt", "UInt64"),
        ("ExtractFloat", "float8"),
        ("ExtractBool", "bool"),
    ] {
        r.rewrite(&format!("simpleJSON{kind} visitParam{kind}(text, text) -> {result}"), move |args| {
            let value = Function::new("after_key", |c| c.map2(after_key)).call(args, Type::Text);
            scalar(&format!("JSON{kind}"), [value])
        });
    }
    r.rewrite("JSONExtract(any, variadic any) -> any", extract_typed);
    r.rewrite("JSONExtractKeysAndValues(any, variadic any) -> anyarray", |mut args| {
        let ty = args.pop().and_then(|name| name.constant_text().map(|name| format!("Map(String, {name})")));
        args.push(Typed::text(ty.unwrap_or_default()));
        let entries = extract_typed(args)?;
        let ty = Type::array(element_of(&entries.ty)?);
        Ok(entries.relabel(ty))
    });
    r.rewrite("JSONExtractKeysAndValuesRaw(variadic any) -> anyarray", |args| {
        let values = Function::new("JSONExtractValuesRaw", |c| {
            extract(c, |found| {
                found.into_iter().flat_map(Json::members).map(|(_, value)| compact(value)).collect::<Vec<_>>()
            })
        });
        let values = values.call(document_and_steps(args.clone())?, Type::array(Type::Text));
        scalar("arrayZip", [scalar("JSONExtractKeys", args)?, values])
    });
    r.rewrite("JSONKey(any, variadic any) -> text", |mut args| {
        let position = args.split_off(args.len() - 1);
        scalar("arrayElement", [vec![scalar("JSONExtractKeys", args)?], position].concat())
    });
    r.function("JSONArrayLength(text) -> int8", |c| {
        c.map1(|text: &str| {
            Json::parse(text).ok().filter(|it| it.kind() == JsonKind::Array).map(|it| it.elements().count() as i64)
        })
    });
    r.rewrite("toJSONString(any) -> text", |args| {
        let function = Function::new("toJSONString", |c| c.map1(compact));
        Ok(function.call([scalar("to_json", args)?], Type::Text))
    });
}

/// What follows the first `"key":` anywhere in the text, which need not be JSON as a whole.
fn after_key<'a>(text: &'a str, key: &str) -> &'a str {
    let quoted = text.match_indices(key).filter(|(at, _)| text[..*at].ends_with('"'));
    quoted
        .filter_map(|(at, _)| text[at + key.len()..].strip_prefix("\":"))
        .next()
        .map_or("", |rest| Json::leading(rest).text())
}

fn document_and_steps(args: Vec<Typed>) -> Result<Vec<Typed>> {
    let convert = |(index, arg): (usize, Typed)| match arg.ty {
        Type::Json | Type::Jsonb if index == 0 => Ok(arg),
        _ if index > 0 && arg.ty.is_integer() => arg.cast_to(&Type::BigInt),
        _ if arg.ty.is_string() || arg.ty == Type::Unknown => arg.cast_to(&Type::Text),
        _ => bail!(DATATYPE_MISMATCH, "argument {} of a JSON function cannot be of type {}", index + 1, arg.ty.name()),
    };
    args.into_iter().enumerate().map(convert).collect()
}

enum Step<'a> {
    Key(Column<'a, &'a str>),
    /// From 1, or from the end if negative. It counts an object's members too.
    Index(Column<'a, i64>),
}

/// Gives the value at the end of each row's path.
fn finder<'a>(c: &Call<'a>) -> Result<impl Fn(usize) -> Option<Json<'a>>> {
    let step = |index: usize| {
        if c.arg_type(index).is_integer() { c.column(index).map(Step::Index) } else { c.column(index).map(Step::Key) }
    };
    let (documents, steps) = (c.column::<&str>(0)?, (1..c.arity()).map(step).collect::<Result<Vec<_>>>()?);
    let is_checked = !c.arg_type(0).is_string();
    Ok(move |row| {
        let document =
            if is_checked { Json::trusted(documents.get(row)) } else { Json::parse(documents.get(row)).ok()? };
        steps.iter().try_fold(document, |json, step| match step {
            Step::Key(keys) => json.first(keys.get(row)),
            Step::Index(indexes) => {
                let mut parts = json.members().map(|(_, value)| value).chain(json.elements());
                let index = indexes.get(row);
                parts.nth(
                    usize::try_from(if index < 0 { index + parts.clone().count() as i64 } else { index - 1 }).ok()?,
                )
            }
        })
    })
}

fn extract<'a, R: Output>(c: &Call<'a>, convert: fn(Option<Json<'a>>) -> R) -> Result<ArrayRef> {
    let find = finder(c)?;
    c.map_rows(|row| convert(find(row)))
}

fn compact(json: Json) -> String {
    let mut text = String::with_capacity(json.text().len());
    Layout::COMPACT.write(json, &mut text);
    text
}

fn string(found: Option<Json<'_>>) -> Cow<'_, str> {
    found
        .and_then(|json| if json.is_container() { Some(compact(json).into()) } else { json.to_text() })
        .unwrap_or_default()
}

fn float(found: Option<Json>) -> f64 {
    match found.and_then(Json::to_text).as_deref() {
        Some("true") => 1.0,
        text => text.and_then(|text| text.parse().ok()).unwrap_or_default(),
    }
}

fn integer<T: TryFrom<i128> + Default>(found: Option<Json>) -> T {
    let exact = found.and_then(Json::to_text).and_then(|text| text.parse().ok());
    T::try_from(exact.unwrap_or_else(|| float(found) as i128)).unwrap_or_default()
}

fn type_name(found: Option<Json>) -> &'static str {
    let json = found.unwrap_or(Json::NULL);
    match json.kind() {
        JsonKind::Number if json.text().parse::<i64>().is_ok() => "Int64",
        JsonKind::Number if json.text().parse::<u64>().is_ok() => "UInt64",
        kind => ["Null", "String", "Double", "Bool", "Array", "Object"][kind as usize],
    }
}

/// `JSONExtract(json, steps..., 'Type')`.
fn extract_typed(mut args: Vec<Typed>) -> Result<Typed> {
    let name = args.pop().and_then(|name| name.constant_text().map(str::to_owned)).unwrap_or_default();
    let target = Type::from_clickhouse(&name)?;
    let target = target
        .ok_or_else(|| error!(UNDEFINED_OBJECT, "the last argument of JSONExtract must be the name of a type"))?;
    let function = Function::new(&format!("JSONExtract_{}", target.nullable), move |c| {
        let (ty, format, find, nulls) = (c.result_type(), c.format(), finder(c)?, c.nulls());
        let mut default = Vec::new();
        ColumnWriter::text(&zero_value(ty)?, ty, format)?.write(0, &mut default);
        let mut values = ColumnReader::new(ty, format);
        // A composite that fails halfway would spoil the column, so it is tried apart first.
        let fits = |json: Json| !ty.arrow().is_nested() || ColumnReader::new(ty, format).push_json(json).is_ok();
        for row in 0..c.rows() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            match (!is_null).then(|| find(row)).flatten().filter(|json| *json != Json::NULL && fits(*json)) {
                Some(json) if values.push_json(json).is_ok() => {}
                _ if is_null || target.nullable => values.push_null(),
                _ => values.push_text(&String::from_utf8_lossy(&default))?,
            }
        }
        values.finish()
    });
    Ok(function.stable().call(document_and_steps(args)?, target.ty))
}
