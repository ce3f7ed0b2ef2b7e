//! Changed copies of JSON values.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use drumlin_types::json::{Json, JsonKind, write_list, write_object, write_string};
use drumlin_types::{Result, Type, bail, error};
use recursive::recursive;

use crate::{Call, Function, Registry, Typed, scalar, unpack};

type Path<'a> = Vec<Option<&'a str>>;

pub(super) fn register(r: &mut Registry) {
    r.function("|| jsonb_concat(jsonb, jsonb) -> jsonb", |c| c.write2(concatenate));
    r.function("- jsonb_delete(jsonb, text) -> jsonb", |c| {
        c.write2(|json: Json, key: &str, out| delete_keys(json, &[key], out))
    });
    r.function("-(jsonb, text[]) -> jsonb", |c| {
        c.write2(|json: Json, keys: Vec<&str>, out| delete_keys(json, &keys, out))
    });
    r.function("- jsonb_delete(jsonb, int4) -> jsonb", |c| {
        c.write2(|json: Json, index: i32, out| match json.kind() {
            JsonKind::Object => bail!(INVALID_PARAMETER_VALUE, "cannot delete from object using integer index"),
            _ => edit(json, &[Some(&index.to_string())], Edit::Delete, out),
        })
    });
    r.function("#- jsonb_delete_path(jsonb, text[]) -> jsonb", |c| {
        c.write2(|json: Json, path: Path, out| edit(json, &path, Edit::Delete, out))
    });
    r.function(
        "jsonb_set(jsonb_in jsonb, path text[], replacement jsonb, create_if_missing bool = true) -> jsonb",
        |c| {
            let creates = c.column::<bool>(3)?;
            edit_rows(c, |row, value| Edit::Set { value, creates: creates.get(row) })
        },
    );
    r.function(
        "jsonb_insert(jsonb_in jsonb, path text[], replacement jsonb, insert_after bool = false) -> jsonb",
        |c| {
            let is_after = c.column::<bool>(3)?;
            edit_rows(c, |row, value| Edit::Insert { value, is_after: is_after.get(row) })
        },
    );
    r.rewrite(
        "jsonb_set_lax(jsonb_in jsonb, path text[], replacement jsonb, create_if_missing bool = true, null_value_treatment text = use_json_null) -> jsonb",
        set_lax,
    );
    for (ty, separators) in [("json", [",", ":"]), ("jsonb", [", ", ": "])] {
        r.function(&format!("{ty}_strip_nulls(target {ty}, strip_in_arrays bool = false) -> {ty}"), move |c| {
            c.write2(|json: Json, in_arrays: bool, out| {
                Layout { separators, drops_null_members: true, drops_null_elements: in_arrays }.write(json, out);
                Ok(())
            })
        });
    }
}

fn set_lax(args: Vec<Typed>) -> Result<Typed> {
    let [target, path, value, creates, treatment] = unpack(args)?;
    let set = |value: Typed| scalar("jsonb_set", [target.clone(), path.clone(), value, creates.clone()]);
    let if_null = match treatment.constant_text() {
        Some("use_json_null") => set(Typed::unknown("null"))?,
        Some("delete_key") => scalar("jsonb_delete_path", [target.clone(), path.clone()])?,
        Some("return_target") => target.clone(),
        Some("raise_exception") => {
            let fail = Function::new("refuse_null", |_| bail!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null"));
            fail.call([target.clone()], Type::Jsonb)
        }
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "null_value_treatment must be \"delete_key\", \"return_target\", \"use_json_null\", or \"raise_exception\""
        ),
    };
    scalar("if", [scalar("isNull", [value.clone()])?, if_null, set(value)?])
}

fn edit_rows<'a>(c: &Call<'a>, change: impl Fn(usize, Json<'a>) -> Edit<'a>) -> Result<ArrayRef> {
    let (documents, paths, values) = (c.column::<Json>(0)?, c.column::<Path>(1)?, c.column::<Json>(2)?);
    c.write_rows(|row, out| edit(documents.get(row), &paths.get(row), change(row, values.get(row)), out))
}

pub(super) fn copy(json: Json, out: &mut String) -> Result<()> {
    out.push_str(json.text());
    Ok(())
}

fn concatenate(left: Json, right: Json, out: &mut String) -> Result<()> {
    if left.kind() == JsonKind::Object && right.kind() == JsonKind::Object {
        return write_object(left.members().chain(right.members()).collect(), out, copy);
    }
    let items = [left, right]
        .into_iter()
        .flat_map(|json| json.elements().chain((json.kind() != JsonKind::Array).then_some(json)));
    write_list(['[', ']'], items, out, copy)
}

fn delete_keys(json: Json, keys: &[&str], out: &mut String) -> Result<()> {
    let is_kept = |key: &str| !keys.contains(&key);
    match json.kind() {
        JsonKind::Object => write_object(json.members().filter(|(key, _)| is_kept(key)).collect(), out, copy),
        JsonKind::Array => write_list(
            ['[', ']'],
            json.elements().filter(|item| item.as_string().is_none_or(|text| is_kept(&text))),
            out,
            copy,
        ),
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
    }
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set { value: Json<'a>, creates: bool },
    Insert { value: Json<'a>, is_after: bool },
}

fn edit(json: Json, path: &[Option<&str>], change: Edit, out: &mut String) -> Result<()> {
    if !json.is_container() {
        bail!(
            INVALID_PARAMETER_VALUE,
            "cannot {} path in scalar",
            if matches!(change, Edit::Delete) { "delete" } else { "set" }
        );
    }
    edit_within(json, path, 0, change, out)
}

/// Writes a value, in which the step of the path at `depth` and those after it are yet to be taken.
#[recursive]
fn edit_within<'a>(
    json: Json<'a>,
    path: &[Option<&'a str>],
    depth: usize,
    change: Edit<'a>,
    out: &mut String,
) -> Result<()> {
    let Some(step) = path.get(depth).filter(|_| json.is_container()) else { return copy(json, out) };
    let step = step.ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "path element at position {} is null", depth + 1))?;
    let is_object = json.kind() == JsonKind::Object;
    let mut items: Vec<(Cow<str>, Json)> =
        json.members().chain(json.elements().map(|element| ("".into(), element))).collect();
    let index = if is_object {
        items.iter().position(|(key, _)| key == step).unwrap_or(items.len()) as i64
    } else {
        let invalid = |_| {
            error!(INVALID_TEXT_REPRESENTATION, "path element at position {} is not an integer: \"{step}\"", depth + 1)
        };
        step.parse::<i32>()
            .map(|index| i64::from(index) + if index < 0 { items.len() as i64 } else { 0 })
            .map_err(invalid)?
    };
    let place = index.clamp(0, items.len() as i64) as usize;
    let is_found = index >= 0 && place < items.len();
    let mut inner = String::new();
    match change {
        _ if depth + 1 < path.len() => {
            if is_found {
                edit_within(items[place].1, path, depth + 1, change, &mut inner)?;
                items[place].1 = Json::trusted(&inner);
            }
        }
        Edit::Delete if is_found => drop(items.remove(place)),
        Edit::Set { value, .. } if is_found => items[place].1 = value,
        Edit::Set { value, creates: true } => items.insert(place, (step.into(), value)),
        Edit::Insert { .. } if is_found && is_object => bail!(INVALID_PARAMETER_VALUE, "cannot replace existing key"),
        Edit::Insert { value, is_after } => {
            items.insert(place + usize::from(is_found && is_after), (step.into(), value))
        }
        Edit::Delete | Edit::Set { .. } => {}
    }
    if is_object {
        write_object(items, out, copy)
    } else {
        write_list(['[', ']'], items, out, |(_, element), out| copy(element, out))
    }
}

/// How to write a value afresh, keeping the order of its members.
pub(super) struct Layout {
    /// Between items, and after a key.
    separators: [&'static str; 2],
    drops_null_members: bool,
    drops_null_elements: bool,
}

impl Layout {
    pub const COMPACT: Layout =
        Layout { separators: [",", ":"], drops_null_members: false, drops_null_elements: false };

    #[recursive]
    pub fn write(&self, json: Json, out: &mut String) {
        let (brackets, drops_nulls) = match json.kind() {
            JsonKind::Object => (['{', '}'], self.drops_null_members),
            JsonKind::Array => (['[', ']'], self.drops_null_elements),
            _ => return out.push_str(json.text()),
        };
        out.push(brackets[0]);
        let items =
            json.members().map(|(key, value)| (Some(key), value)).chain(json.elements().map(|element| (None, element)));
        for (index, (key, value)) in items.filter(|(_, value)| !drops_nulls || *value != Json::NULL).enumerate() {
            out.push_str(if index == 0 { "" } else { self.separators[0] });
            if let Some(key) = key {
                write_string(&key, out);
                out.push_str(self.separators[1]);
            }
            self.write(value, out);
        }
        out.push(brackets[1]);
    }
}
