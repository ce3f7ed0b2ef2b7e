//! Reading JSON: parts, tests, and sets of members and elements.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use arrow::datatypes::DataType;
use drumlin_types::json::{Json, JsonKind};
use drumlin_types::{ColumnReader, Result, Type, bail, record_fields};
use recursive::recursive;

use crate::call::CANCEL_POLL_BYTES;
use crate::row::ListShape;
use crate::{Call, Output, Registry};

type Path<'a> = Vec<Option<&'a str>>;

pub(super) fn register(r: &mut Registry) {
    for ty in ["json", "jsonb"] {
        let is_unique = ty == "jsonb";
        r.function(&format!("->({ty}, text) -> {ty}"), move |c| {
            c.map2(|json: Json, key: &str| member(json, key, is_unique))
        });
        r.function(&format!("->>({ty}, text) -> text"), move |c| {
            c.map2(|json: Json, key: &str| member(json, key, is_unique).map(text_of))
        });
        r.function(&format!("->({ty}, int4) -> {ty}"), |c| c.map2(|json: Json, index: i32| element(c, json, index)));
        r.function(&format!("->>({ty}, int4) -> text"), |c| {
            c.map2(|json: Json, index: i32| element(c, json, index).map(text_of))
        });
        r.function(&format!("#>({ty}, text[]) -> {ty}"), |c| c.map2(|json: Json, path: Path| follow(json, path)));
        r.function(&format!("#>>({ty}, text[]) -> text"), |c| {
            c.map2(|json: Json, path: Path| follow(json, path).map(text_of))
        });
        r.function(&format!("{ty}_extract_path({ty}, variadic text) -> {ty}"), |c| extract_path(c, |json| json));
        r.function(&format!("{ty}_extract_path_text({ty}, variadic text) -> text"), |c| extract_path(c, text_of));
        r.function(&format!("{ty}_typeof({ty}) -> text"), |c| c.map1(|json: Json| json.kind().name()));
        r.function(&format!("{ty}_array_length({ty}) -> int4"), |c| {
            c.map1(|json: Json| {
                require(json, JsonKind::Array, "get array length of").map(|array| array.elements().count() as i32)
            })
        });
        r.function(&format!("{ty}_array_elements({ty}) -> setof (value {ty})"), |c| {
            c.map1(|json: Json| elements(json, Some))
        });
        r.function(&format!("{ty}_array_elements_text({ty}) -> setof (value text)"), |c| {
            c.map1(|json: Json| elements(json.check_escapes()?, Json::to_text))
        });
        r.function(&format!("{ty}_each({ty}) -> setof (key text, value {ty})"), |c| {
            c.map1(|json: Json| members(json, |value| Some(value.text().into())))
        });
        r.function(&format!("{ty}_each_text({ty}) -> setof (key text, value text)"), |c| {
            c.map1(|json: Json| members(json, Json::to_text))
        });
        r.function(&format!("{ty}_object_keys({ty}) -> setof text"), |c| {
            c.map1(|json: Json| {
                require(json.check_escapes()?, JsonKind::Object, "list the keys of")
                    .map(|object| object.members().map(|(key, _)| key).collect::<Vec<_>>())
            })
        });
        for (name, result, is_set) in [("record", "any", false), ("recordset", "setof any", true)] {
            let overload =
                r.function(&format!("{ty}_populate_{name}(anytuple, {ty}) -> {result}"), move |c| populate(c, is_set));
            overload.stable().called_on_null().returns(|args| Ok(args[0].ty.clone()));
        }
    }
    r.function("? jsonb_exists(jsonb, text) -> bool", |c| c.map2(has_key));
    r.function("?| jsonb_exists_any(jsonb, text[]) -> bool", |c| {
        c.map2(|json: Json, keys: Vec<&str>| keys.iter().any(|key| has_key(json, key)))
    });
    r.function("?& jsonb_exists_all(jsonb, text[]) -> bool", |c| {
        c.map2(|json: Json, keys: Vec<&str>| keys.iter().all(|key| has_key(json, key)))
    });
    r.function("@> jsonb_contains(jsonb, jsonb) -> bool", |c| {
        c.map2(|whole: Json, part: Json| contains(c, whole, part))
    });
    r.function("<@ jsonb_contained(jsonb, jsonb) -> bool", |c| {
        c.map2(|part: Json, whole: Json| contains(c, whole, part))
    });
}

/// Only a string with escapes is copied, so only a copy can hold what text cannot.
fn text_of(json: Json<'_>) -> Result<Option<Cow<'_, str>>> {
    match json.to_text() {
        copy @ Some(Cow::Owned(_)) => json.check_escapes().map(|_| copy),
        text => Ok(text),
    }
}

fn member<'a>(json: Json<'a>, key: &str, is_unique: bool) -> Option<Json<'a>> {
    if is_unique { json.first(key) } else { json.get(key) }
}

/// A `jsonb` scalar counts as an array of itself.
fn element<'a>(c: &Call, json: Json<'a>, index: i32) -> Option<Json<'a>> {
    let is_itself = *c.arg_type(0) == Type::Jsonb && !json.is_container() && matches!(index, 0 | -1);
    if is_itself { Some(json) } else { json.at(index.into()) }
}

fn follow<'a, 'p>(json: Json<'a>, path: impl IntoIterator<Item = Option<&'p str>>) -> Option<Json<'a>> {
    path.into_iter().try_fold(json, |json, step| match json.kind() {
        JsonKind::Array => json.at(step?.parse().ok()?),
        _ => json.get(step?),
    })
}

fn extract_path<'a, R: Output>(c: &Call<'a>, finish: fn(Json<'a>) -> R) -> Result<ArrayRef> {
    let (documents, steps) = (c.column::<Json>(0)?, c.columns::<&str>(1)?);
    c.map_rows(|row| follow(documents.get(row), steps.iter().map(|step| Some(step.get(row)))).map(finish))
}

fn require<'a>(json: Json<'a>, kind: JsonKind, action: &str) -> Result<Json<'a>> {
    match json.kind() {
        found if found == kind => Ok(json),
        JsonKind::Array | JsonKind::Object => bail!(INVALID_PARAMETER_VALUE, "cannot {action} a non-{}", kind.name()),
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot {action} a scalar"),
    }
}

fn elements<'a, R>(json: Json<'a>, finish: fn(Json<'a>) -> Option<R>) -> Result<Vec<Option<R>>> {
    Ok(require(json, JsonKind::Array, "extract elements from")?.elements().map(finish).collect())
}

fn members<'a>(json: Json<'a>, finish: fn(Json<'a>) -> Option<Cow<'a, str>>) -> Result<Vec<Member<'a>>> {
    Ok(require(json.check_escapes()?, JsonKind::Object, "deconstruct")?
        .members()
        .map(|(key, value)| Member(key, finish(value)))
        .collect())
}

/// A record of a key and its value.
struct Member<'a>(Cow<'a, str>, Option<Cow<'a, str>>);

impl Output for Member<'_> {
    type Builder = [<String as Output>::Builder; 2];

    fn builder(rows: usize) -> Self::Builder {
        [String::builder(rows), String::builder(rows)]
    }

    fn append_to(self, [keys, values]: &mut Self::Builder) -> Result<()> {
        self.0.append_to(keys)?;
        self.1.append_to(values)
    }

    fn push_null(builders: &mut Self::Builder) {
        builders.iter_mut().for_each(String::push_null);
    }

    fn finish(builders: Self::Builder, _: &DataType) -> Result<ArrayRef> {
        let columns = builders.map(|(mut builder, _)| Arc::new(builder.finish()) as ArrayRef);
        Ok(Arc::new(StructArray::try_new(
            record_fields([DataType::Utf8View, DataType::Utf8View]),
            columns.into(),
            None,
        )?))
    }
}

fn has_key(json: Json, key: &str) -> bool {
    let is_key = |json: Json| json.as_string().is_some_and(|text| text == key);
    json.first(key).is_some() || json.elements().any(is_key) || is_key(json)
}

/// At the top only, an array also contains each of its scalars.
fn contains(c: &Call, whole: Json, part: Json) -> Result<bool> {
    // Two long values take the product of their lengths. A cancel ends the search, and its answer is then dropped.
    let is_long = part.text().len() > CANCEL_POLL_BYTES;
    let goes_on = || !is_long || c.check_cancelled().is_ok();
    let is_contained = contains_alike(whole, part, &goes_on)
        || (!part.is_container() && whole.elements().any(|element| contains_alike(element, part, &goes_on)));
    if is_long { c.check_cancelled().map(|()| is_contained) } else { Ok(is_contained) }
}

#[recursive]
fn contains_alike(whole: Json, part: Json, goes_on: &dyn Fn() -> bool) -> bool {
    match part.kind() {
        kind if kind != whole.kind() => false,
        JsonKind::Object => part.members().all(|(key, part)| {
            goes_on() && whole.first(&key).is_some_and(|whole| contains_alike(whole, part, goes_on))
        }),
        JsonKind::Array => {
            part.elements().all(|part| goes_on() && whole.elements().any(|whole| contains_alike(whole, part, goes_on)))
        }
        JsonKind::Number if whole.text().contains('.') || part.text().contains('.') => {
            whole.as_number() == part.as_number()
        }
        _ => whole == part,
    }
}

/// The first argument only gives the type of the records, so it must be NULL.
fn populate(c: &Call, is_set: bool) -> Result<ArrayRef> {
    if c.array(0)?.null_count() < c.rows() {
        bail!(FEATURE_NOT_SUPPORTED, "only a NULL record can be populated from JSON");
    }
    let documents = c.column::<Option<Json>>(1)?;
    let (mut records, mut shape) = (ColumnReader::new(c.arg_type(0), c.format()), ListShape::new(c.rows()));
    for row in 0..c.rows() {
        match documents.get(row) {
            Some(json) if is_set => {
                let objects = require(json, JsonKind::Array, "make records of")?.elements();
                shape.push(objects.clone().count())?;
                objects
                    .into_iter()
                    .try_for_each(|object| records.push_json(require(object, JsonKind::Object, "make a record of")?))?;
            }
            Some(json) => records.push_json(require(json, JsonKind::Object, "make a record of")?)?,
            None if is_set => shape.push_null(),
            None => records.push_null(),
        }
    }
    if is_set { shape.finish(records.finish()?) } else { records.finish() }
}
