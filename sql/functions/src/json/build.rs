//! Making JSON from SQL values. A `jsonb` function is its `json` twin followed by a cast.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use drumlin_types::json::{Json, JsonKind, write_string};
use drumlin_types::{ColumnWriter, Result, Type, bail, cast_is_stable};
use itertools::Itertools;
use recursive::recursive;

use crate::array::{flat_items, flatten, map_items};
use crate::{Call, Function, Registry, Typed, scalar, unpack};

type Kernel = fn(&Call) -> Result<ArrayRef>;

pub(super) fn register(r: &mut Registry) {
    for (prefix, ty) in [("json", Type::Json), ("jsonb", Type::Jsonb)] {
        let bind = |name: &'static str, kernel: Kernel, is_strict: bool| {
            let ty = ty.clone();
            move |args: Vec<Typed>| call(name, kernel, is_strict, args)?.cast_to(&ty)
        };
        r.rewrite(&format!("to_{prefix}(any) -> {prefix}"), bind("to_json", to_json, true));
        for parameters in ["", "variadic any"] {
            r.rewrite(
                &format!("{prefix}_build_array({parameters}) -> {prefix}"),
                bind("json_build_array", build_array, false),
            );
            r.rewrite(
                &format!("{prefix}_build_object({parameters}) -> {prefix}"),
                bind("json_build_object", build_object, false),
            );
        }
        let object = bind("json_object", object_of_texts, true);
        r.rewrite(&format!("{prefix}_object(text[], text[]) -> {prefix}"), object.clone());
        r.rewrite(&format!("{prefix}_object(anyarray) -> {prefix}"), move |mut args| {
            object(vec![flatten(pairs(args.remove(0)))?.cast_to(&Type::array(Type::Text))?])
        });
        for (suffix, skips_nulls) in [("", false), ("_strict", true)] {
            let finish = bind("json_agg", aggregate_array, true);
            declare_aggregate(r, &format!("{prefix}_agg{suffix}(any) -> {prefix}"), skips_nulls, finish);
            let finish = bind("json_object_agg", aggregate_object, true);
            declare_aggregate(r, &format!("{prefix}_object_agg{suffix}(any, any) -> {prefix}"), skips_nulls, finish);
            let ty = ty.clone();
            declare_aggregate(
                r,
                &format!("{prefix}_object_agg_unique{suffix}(any, any) -> {prefix}"),
                skips_nulls,
                move |args| {
                    let object = call("json_object_agg", aggregate_object, true, args)?;
                    Function::new("unique_keys", |c| c.map1(with_unique_keys)).call([object], Type::Json).cast_to(&ty)
                },
            );
        }
    }
    r.rewrite("row_to_json(anytuple) -> json", |args| call("to_json", to_json, true, args));
    r.rewrite("array_to_json(anyarray) -> json", |args| call("to_json", to_json, true, args));
    for (name, pattern) in [("row_to_json", "anytuple"), ("array_to_json", "anyarray")] {
        r.rewrite(&format!("{name}({pattern}, bool) -> json"), |args| {
            let [value, is_pretty] = unpack(args)?;
            let function = Function::new("item_per_line", |c| c.map2(item_per_line));
            Ok(function.call([call("to_json", to_json, true, vec![value])?, is_pretty], Type::Json))
        });
    }
    r.rewrite("json_scalar(any) -> json", |args| call("to_json", to_json, true, args));
    r.rewrite("json_serialize(json) -> text", |mut args| args.remove(0).cast_to(&Type::Text));
    r.function("jsonb_pretty(jsonb) -> text", |c| {
        c.write1(|json: Json, out| {
            write_indented(json, 0, out);
            Ok(())
        })
    });
}

/// With `skips_nulls`, rows whose last argument is NULL leave no item, though they still make the result not NULL.
fn declare_aggregate(
    r: &mut Registry,
    signature: &str,
    skips_nulls: bool,
    finish: impl Fn(Vec<Typed>) -> Result<Typed> + Send + Sync + 'static,
) {
    r.collecting(signature, move |lists| {
        let Some(values) = lists.last().filter(|_| skips_nulls) else { return finish(lists) };
        let is_known = map_items(values.clone(), |value| scalar("isNotNull", [value]))?;
        finish(
            lists
                .iter()
                .map(|list| scalar("arrayFilterBy", [list.clone(), is_known.clone()]))
                .collect::<Result<_>>()?,
        )
    });
}

/// An array of keys and values in turn, which fails if it has rows that are not pairs.
fn pairs(array: Typed) -> Typed {
    let ty = array.ty.clone();
    let check = Function::new("pairs", |c| {
        let (rows, _) = flat_items(c.list(0)?)?;
        if c.arg_type(0).dimensions() > 2 || rows.as_list::<i32>().offsets().lengths().any(|length| length != 2) {
            bail!(ARRAY_SUBSCRIPT_ERROR, "array must have two columns");
        }
        c.array(0)
    });
    if ty.dimensions() > 1 { check.call([array], ty) } else { array }
}

fn with_unique_keys(object: Json) -> Result<Json> {
    match object.members().map(|(key, _)| key).duplicates().next() {
        Some(key) => bail!(DUPLICATE_JSON_OBJECT_KEY_VALUE, "duplicate JSON object key value: \"{key}\""),
        None => Ok(object),
    }
}

fn item_per_line(json: Json, is_pretty: bool) -> String {
    let (text, items) = (json.text(), json.members().map(|(_, value)| value).chain(json.elements()));
    let (mut out, mut copied) = (String::new(), 0);
    for item in items.filter(|_| is_pretty) {
        let end = item.text().as_bytes().as_ptr_range().end.addr() - text.as_ptr().addr();
        if text[end..].starts_with(',') {
            out.extend([&text[copied..=end], "\n "]);
            copied = end + 1;
        }
    }
    out + &text[copied..]
}

fn call(name: &str, kernel: Kernel, is_strict: bool, args: Vec<Typed>) -> Result<Typed> {
    let args = args.into_iter().map(Typed::or_text).collect::<Result<Vec<_>>>()?;
    let mut function = Function::new(name, kernel);
    if args.iter().any(|arg| cast_is_stable(&arg.ty, &Type::Text)) {
        function = function.stable();
    }
    Ok(if is_strict { function } else { function.called_on_null() }.call(args, Type::Json))
}

fn to_json(c: &Call) -> Result<ArrayRef> {
    ColumnWriter::json(&c.array(0)?, c.arg_type(0), c.format())?.collect(c.rows())
}

/// The values of a column, as JSON.
struct Values(ColumnWriter, Vec<u8>);

impl Values {
    fn of_argument(c: &Call, index: usize) -> Result<Values> {
        Ok(Values(ColumnWriter::json(&c.array(index)?, c.arg_type(index), c.format())?, Vec::new()))
    }

    fn of_items(c: &Call, index: usize) -> Result<Values> {
        let ty = c.arg_type(index).element().unwrap_or(Type::Text);
        Ok(Values(ColumnWriter::json(c.items(index)?, &ty, c.format())?, Vec::new()))
    }

    fn write(&mut self, row: usize, out: &mut String) {
        let Values(writer, scratch) = self;
        scratch.clear();
        if writer.is_null(row) {
            scratch.extend(b"null")
        } else {
            writer.write(row, scratch)
        }
        out.push_str(&String::from_utf8_lossy(scratch));
    }

    /// Appends a key and the colon after it.
    fn write_key(&mut self, row: usize, out: &mut String) -> Result<()> {
        if self.0.is_null(row) {
            bail!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key");
        }
        let mut key = String::new();
        self.write(row, &mut key);
        match Json::trusted(&key).kind() {
            JsonKind::Array | JsonKind::Object => {
                bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json")
            }
            JsonKind::String => out.push_str(&key),
            _ => write_string(&key, out),
        }
        out.push_str(" : ");
        Ok(())
    }
}

fn write_joined(
    [open, separator, close]: [&str; 3],
    count: usize,
    out: &mut String,
    mut write: impl FnMut(usize, &mut String) -> Result<()>,
) -> Result<()> {
    out.push_str(open);
    for index in 0..count {
        out.push_str(if index == 0 { "" } else { separator });
        write(index, out)?;
    }
    out.push_str(close);
    Ok(())
}

fn arguments(c: &Call) -> Result<Vec<Values>> {
    (0..c.arity()).map(|index| Values::of_argument(c, index)).collect()
}

fn build_array(c: &Call) -> Result<ArrayRef> {
    let mut columns = arguments(c)?;
    c.write_rows(|row, out| {
        write_joined(["[", ", ", "]"], c.arity(), out, |index, out| {
            columns[index].write(row, out);
            Ok(())
        })
    })
}

fn build_object(c: &Call) -> Result<ArrayRef> {
    if !c.arity().is_multiple_of(2) {
        bail!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
    }
    let mut columns = arguments(c)?;
    c.write_rows(|row, out| {
        write_joined(["{", ", ", "}"], c.arity() / 2, out, |pair, out| {
            columns[2 * pair].write_key(row, out).map(|()| columns[2 * pair + 1].write(row, out))
        })
    })
}

/// From keys and values in two arrays, or in turn in one.
fn object_of_texts(c: &Call) -> Result<ArrayRef> {
    let last = c.arity() - 1;
    let (mut keys, mut values) = (Values::of_items(c, 0)?, Values::of_items(c, last)?);
    let (key_lists, value_lists) = (c.column::<Range<usize>>(0)?, c.column::<Range<usize>>(last)?);
    let (stride, value_offset) = if last == 0 { (2, 1) } else { (1, 0) };
    c.write_rows(|row, out| {
        let (key_rows, value_rows) = (key_lists.get(row), value_lists.get(row));
        if key_rows.len() != value_rows.len() || !key_rows.len().is_multiple_of(stride) {
            bail!(ARRAY_SUBSCRIPT_ERROR, "there must be as many keys as values");
        }
        write_joined(["{", ", ", "}"], key_rows.len() / stride, out, |pair, out| {
            keys.write_key(key_rows.start + pair * stride, out)
                .map(|()| values.write(value_rows.start + pair * stride + value_offset, out))
        })
    })
}

fn aggregate_array(c: &Call) -> Result<ArrayRef> {
    let is_composite = matches!(c.arg_type(0).element(), Some(Type::Record(_) | Type::Array(_)));
    let mut values = Values::of_items(c, 0)?;
    c.write1(|rows: Range<usize>, out| {
        write_joined(["[", ", ", "]"], rows.len(), out, |index, out| {
            if is_composite && index > 0 && !values.0.is_null(rows.start + index) {
                out.push_str("\n ");
            }
            values.write(rows.start + index, out);
            Ok(())
        })
    })
}

fn aggregate_object(c: &Call) -> Result<ArrayRef> {
    let (mut keys, mut values) = (Values::of_items(c, 0)?, Values::of_items(c, 1)?);
    c.write2(|key_rows: Range<usize>, value_rows: Range<usize>, out| {
        write_joined(["{ ", ", ", " }"], key_rows.len().min(value_rows.len()), out, |index, out| {
            keys.write_key(key_rows.start + index, out).map(|()| values.write(value_rows.start + index, out))
        })
    })
}

#[recursive]
fn write_indented(json: Json, depth: usize, out: &mut String) {
    if !json.is_container() {
        return out.push_str(json.text());
    }
    let new_line =
        |depth: usize, out: &mut String| out.extend(std::iter::once("\n").chain(std::iter::repeat_n("    ", depth)));
    let items =
        json.members().map(|(key, value)| (Some(key), value)).chain(json.elements().map(|element| (None, element)));
    let (open, close) = if json.kind() == JsonKind::Object { ('{', '}') } else { ('[', ']') };
    out.push(open);
    for (index, (key, value)) in items.enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        new_line(depth + 1, out);
        if let Some(key) = key {
            write_string(&key, out);
            out.push_str(": ");
        }
        write_indented(value, depth + 1, out);
    }
    new_line(depth, out);
    out.push(close);
}
