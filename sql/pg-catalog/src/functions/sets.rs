//! Catalog functions that return rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use drumlin_catalog::Privileges;
use drumlin_functions::{Call, Registry};
use drumlin_types::{Result, Type, error, item_field, record_fields};

use super::viewpoint;
use crate::builtin::extension;
use crate::rows::to_array;
use crate::{Cell, acl};

/// Blocks of keywords, each under its category and whether they may be bare column labels.
const KEYWORDS: &str = include_str!("../../data/keywords.txt");

pub(super) fn register(r: &mut Registry) {
    r.function(
        "pg_get_keywords() -> setof (word text, catcode \"char\", barelabel bool, catdesc text, baredesc text)",
        |call| sets(call, |_| Ok(keywords())),
    );
    r.function("pg_available_extensions() -> setof (name name, default_version text, comment text)", |call| {
        sets(call, |_| Ok(vec![[extension::NAME, extension::VERSION, extension::COMMENT].map(Cell::from).into()]))
    });
    // No table has PostgreSQL's kind of partitions.
    r.function(
        "pg_partition_tree(regclass) -> setof (relid regclass, parentrelid regclass, isleaf bool, level int4)",
        |call| sets(call, |_| Ok(Vec::new())),
    );
    r.function("pg_options_to_table(text[]) -> setof (option_name text, option_value text)", |call| {
        let lists = call.column::<Vec<&str>>(0)?;
        let split = |option: &str| match option.split_once('=') {
            Some((name, value)) => vec![name.into(), value.into()],
            None => vec![option.into(), Cell::Null],
        };
        sets(call, |row| Ok(lists.get(row).into_iter().map(split).collect()))
    });
    r.function(
        "aclexplode(text[]) -> setof (grantor oid, grantee oid, privilege_type text, is_grantable bool)",
        |call| {
            let (view, lists) = (viewpoint(call)?, call.column::<Vec<&str>>(0)?);
            sets(call, |row| {
                let mut rows = Vec::new();
                for text in lists.get(row) {
                    let item = view.parse_acl_item(text)?;
                    let row = |(name, grantable): (&str, bool)| {
                        vec![item.grantor.into(), item.grantee.into(), name.into(), grantable.into()]
                    };
                    rows.extend(acl::privileges(&item).map(row));
                }
                Ok(rows)
            })
        },
    )
    .stable();
    r.function("pg_get_sequence_data(regclass) -> setof (last_value int8, is_called bool)", |call| {
        let (view, oids) = (viewpoint(call)?, call.column::<i64>(0)?);
        sets(call, |row| {
            let readable = view
                .relation(oids.get(row) as u32)
                .filter(|found| view.authority.on_relation(found).contains(Privileges::SELECT));
            let position =
                readable.filter(|found| found.as_sequence().is_some()).map(|found| view.live.sequence_position(found));
            let (value, is_called) = position.unzip();
            Ok(vec![vec![value.into(), is_called.into()]])
        })
    })
    .stable();
    r.function("_pg_expandarray(anyarray) -> setof (x int4, n int4)", number_items).returns(|arguments| {
        let item = arguments[0].ty.element().unwrap_or(Type::Text);
        Ok(Type::record([("x".to_owned(), item), ("n".to_owned(), Type::Integer)]))
    });
}

fn keywords() -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    for block in KEYWORDS.split("\n\n") {
        let words: Vec<&str> = block.split_whitespace().collect();
        let [category, label, words @ ..] = &words[..] else { continue };
        let description = match *category {
            "C" => "unreserved (cannot be function or type name)",
            "T" => "reserved (can be function or type name)",
            "R" => "reserved",
            _ => "unreserved",
        };
        let (is_bare, usage) = if *label == "bare" { (true, "can be bare label") } else { (false, "requires AS") };
        rows.extend(
            words
                .iter()
                .map(|&word| vec![word.into(), (*category).into(), is_bare.into(), description.into(), usage.into()]),
        );
    }
    rows
}

/// The result of a set-returning function, from the rows that each of its calls gives.
fn sets(call: &Call, mut compute: impl FnMut(usize) -> Result<Vec<Vec<Cell>>>) -> Result<ArrayRef> {
    let Some(Type::Record(fields)) = call.result_type().element() else {
        return Err(error!(INTERNAL_ERROR, "expected a set of records"));
    };
    let (nulls, mut lengths, mut columns) = (call.nulls(), Vec::new(), vec![Vec::new(); fields.len()]);
    for row in 0..call.rows() {
        let rows = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { Vec::new() } else { compute(row)? };
        lengths.push(rows.len());
        for cells in rows {
            columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
        }
    }
    let columns = columns.into_iter().zip(fields.iter()).map(|(cells, field)| to_array(cells, &field.ty));
    lists_of_records(OffsetBuffer::from_lengths(lengths), columns.collect::<Result<_>>()?, call)
}

/// Pairs each item of an array with its place, from 1.
fn number_items(call: &Call) -> Result<ArrayRef> {
    let array = call.array(0)?;
    let lists = array.as_list_opt::<i32>().ok_or_else(|| error!(INTERNAL_ERROR, "expected an array"))?;
    let mut places = vec![0; lists.values().len()];
    for bounds in lists.offsets().windows(2) {
        (bounds[0]..bounds[1]).for_each(|item| places[item as usize] = item - bounds[0] + 1);
    }
    lists_of_records(lists.offsets().clone(), vec![lists.values().clone(), Arc::new(Int32Array::from(places))], call)
}

fn lists_of_records(offsets: OffsetBuffer<i32>, columns: Vec<ArrayRef>, call: &Call) -> Result<ArrayRef> {
    let fields = record_fields(columns.iter().map(|column| column.data_type().clone()));
    let records = StructArray::try_new(fields, columns, None)?;
    Ok(Arc::new(ListArray::try_new(item_field(records.data_type().clone()), offsets, Arc::new(records), call.nulls())?))
}
