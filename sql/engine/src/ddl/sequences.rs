//! CREATE SEQUENCE and ALTER SEQUENCE.

use drumlin_binder::{Dialect, bind_type};
use drumlin_catalog::{Column, Oid, Relation, RelationKind, Sequence};
use drumlin_store::LockMode;
use drumlin_syntax::{Name, SequenceOptions};
use drumlin_types::{Result, Type, bail};

use super::draft::new_relation;
use super::{duplicate_relation, is_taken, skip_or_fail};
use crate::context::StatementContext;
use crate::scope::Scope;
use crate::write::sequence::{position, set_value};

pub(super) fn new(
    scope: &Scope,
    schema: Oid,
    name: &str,
    ty: Type,
    options: &SequenceOptions,
    owned_by: Option<(Oid, i16)>,
) -> Result<Relation> {
    let counter = scope.server.store.allocate_id();
    let mut sequence =
        Sequence { counter, ty, start: 1, increment: 1, min: 1, max: 1, cache: 1, cycle: false, owned_by };
    let with_limits =
        SequenceOptions { min: options.min.or(Some(None)), max: options.max.or(Some(None)), ..options.clone() };
    configure(&mut sequence, &with_limits, None, true)?;
    let mut relation = new_relation(scope, schema, name, RelationKind::Sequence(sequence));
    let columns = [("last_value", Type::BigInt), ("log_cnt", Type::BigInt), ("is_called", Type::Bool)];
    relation.columns =
        columns.into_iter().zip(1..).map(|((name, ty), number)| Column::new(0, number, name.to_owned(), ty)).collect();
    Ok(relation)
}

fn range(ty: &Type) -> Result<(i64, i64)> {
    match ty {
        Type::SmallInt => Ok((i16::MIN.into(), i16::MAX.into())),
        Type::Integer => Ok((i32::MIN.into(), i32::MAX.into())),
        Type::BigInt => Ok((i64::MIN, i64::MAX)),
        _ => bail!(INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint"),
    }
}

fn configure(sequence: &mut Sequence, options: &SequenceOptions, ty: Option<Type>, is_new: bool) -> Result<()> {
    let (old_least, old_greatest) = range(&sequence.ty)?;
    let written = options.data_type.as_ref().map(|data_type| bind_type(data_type, Dialect::Postgres)).transpose()?;
    sequence.ty = written.map(|written| written.ty).or(ty).unwrap_or(sequence.ty.clone());
    let (least, greatest) = range(&sequence.ty)?;
    sequence.increment = options.increment.unwrap_or(sequence.increment);
    sequence.cache = options.cache.unwrap_or(sequence.cache);
    sequence.cycle = options.cycle.unwrap_or(sequence.cycle);
    let ascends = sequence.increment > 0;
    // A limit that was the old type's own follows the type.
    sequence.min = match options.min {
        Some(min) => min.unwrap_or(if ascends { 1 } else { least }),
        None => Some(sequence.min).filter(|min| *min != old_least).unwrap_or(least),
    };
    sequence.max = match options.max {
        Some(max) => max.unwrap_or(if ascends { greatest } else { -1 }),
        None => Some(sequence.max).filter(|max| *max != old_greatest).unwrap_or(greatest),
    };
    let first = if ascends { sequence.min } else { sequence.max };
    sequence.start = options.start.unwrap_or(if is_new { first } else { sequence.start });

    let Sequence { start, increment, min, max, cache, ref ty, .. } = *sequence;
    let rules = [
        (increment != 0, "INCREMENT must not be zero".to_owned()),
        (cache > 0, format!("CACHE ({cache}) must be greater than zero")),
        (least <= min && max <= greatest, format!("MINVALUE or MAXVALUE is out of range for sequence data type {ty}")),
        (min < max, format!("MINVALUE ({min}) must be less than MAXVALUE ({max})")),
        (min <= start && start <= max, format!("START value ({start}) must be between MINVALUE and MAXVALUE")),
    ];
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, problem)) => bail!(INVALID_PARAMETER_VALUE, "{problem}"),
        None => Ok(()),
    }
}

pub(super) async fn create(
    cx: &mut StatementContext,
    name: &Name,
    if_not_exists: bool,
    temporary: bool,
    options: &SequenceOptions,
) -> Result<()> {
    let (schema, name) = cx.place(name, temporary).await?;
    if is_taken(&cx.scope, schema.oid, name) {
        return skip_or_fail(&cx.scope, if_not_exists, duplicate_relation(name));
    }
    let sequence = new(&cx.scope, schema.oid, name, Type::BigInt, options, None)?;
    let oid = sequence.oid;
    cx.save(sequence)?;
    change(cx, oid, &SequenceOptions { restart: options.restart, ..SequenceOptions::default() }, None)?;
    link(cx, oid, options).await
}

pub(super) async fn alter(
    cx: &mut StatementContext,
    name: &Name,
    if_exists: bool,
    options: &SequenceOptions,
) -> Result<()> {
    let Some(sequence) = cx.lock_own_relation(name, if_exists).await? else { return Ok(()) };
    change(cx, sequence.oid, options, None)?;
    link(cx, sequence.oid, options).await
}

/// Applies everything but OWNED BY.
pub(super) fn change(cx: &mut StatementContext, oid: Oid, options: &SequenceOptions, ty: Option<Type>) -> Result<()> {
    let (old, store) = (cx.relation(oid)?, cx.scope.server.store.clone());
    let mut sequence = old.sequence()?.clone();
    configure(&mut sequence, options, ty, false)?;
    let (value, is_used) = match options.restart {
        Some(value) => (value.unwrap_or(sequence.start), false),
        None => position(&store, &old),
    };
    if !(sequence.min..=sequence.max).contains(&value) {
        bail!(
            INVALID_PARAMETER_VALUE,
            "RESTART value ({value}) must be between MINVALUE ({}) and MAXVALUE ({})",
            sequence.min,
            sequence.max
        );
    }
    if options.restart.is_some() {
        cx.transaction.drop_counter(std::mem::replace(&mut sequence.counter, store.allocate_id()));
    }
    let changed = Relation { kind: RelationKind::Sequence(sequence), ..Relation::clone(&old) };
    // Until its first draw a sequence stands at START, which may just have changed.
    if !is_used && position(&store, &changed) != (value, false) {
        set_value(&store, &changed, value, false)?;
    }
    cx.save(changed)
}

/// Applies OWNED BY.
async fn link(cx: &mut StatementContext, oid: Oid, options: &SequenceOptions) -> Result<()> {
    let Some(column) = &options.owned_by else { return Ok(()) };
    let mut relation = Relation::clone(&*cx.relation(oid)?);
    let old_column = relation
        .sequence()?
        .owned_by
        .and_then(|(table, number)| cx.scope.catalog.relation(table)?.column_numbered(number));
    if old_column.is_some_and(Column::is_identity) {
        bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
    }
    let mut owned_by = None;
    if let Some((column, table)) = column.as_ref().and_then(|name| name.split_last()) {
        let table = cx.lock_relation(table, LockMode::Shared).await?;
        if (table.schema, table.owner) != (relation.schema, relation.owner) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "sequence must have the same owner and schema as the table it is linked to"
            );
        }
        owned_by = Some((table.oid, table.columns[table.position(column)?].number));
    }
    if let RelationKind::Sequence(sequence) = &mut relation.kind {
        sequence.owned_by = owned_by;
    }
    cx.save(relation)
}
