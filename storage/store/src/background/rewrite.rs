//! Replaces buffers and parts by new parts with the same rows, while transactions go on deleting from them.

use std::sync::Arc;

use drumlin_part::{Cancel, MergeInput, Rows, TableLayout};
use roaring::RoaringBitmap;

use crate::commit::Draft;
use crate::state::change::{Change, TableChange};
use crate::state::row_set::{Lineage, Placement, Successor};
use crate::store::Shared;
use crate::{Result, SourceId, StoredPart, TableId};

/// A source as it was when its rows were read.
struct Input {
    id: SourceId,
    deleted: Option<Arc<RoaringBitmap>>,
    lineage: Arc<Lineage>,
    placement: Placement,
}

pub(super) fn flush(shared: &Arc<Shared>, table: TableId, id: SourceId, cancel: &Cancel) -> Result<()> {
    let version = shared.with_journal(|_| {
        let version = shared.version();
        version.table(table).and_then(|data| data.buffer(id)).inspect(|buffer| buffer.seal());
        Ok(version)
    })?;
    let Some(buffer) = version.table(table).and_then(|data| data.buffer(id)).cloned() else { return Ok(()) };
    let layout = super::layout(shared, &version, table)?;
    drop(version);

    let (parts, places) = match buffer.live_rows() {
        0 => Default::default(),
        _ => {
            let rows = Rows::concat(&layout, &buffer.live_pieces()?)?;
            drumlin_part::write_placed(&shared.options.resources, &layout, &rows, shared.part_namer(table), cancel)?
        }
    };
    let outputs = shared.adopt(parts)?;
    let skipped = buffer.deleted.clone().unwrap_or_default();
    let placement = Box::new(move |row| {
        let position = (!skipped.contains(row)).then(|| u64::from(row) - skipped.rank(row))?;
        places.get(position as usize).map(|&(output, row)| (output as usize, row))
    });
    replace(shared, table, vec![Input { id, deleted: buffer.deleted, lineage: buffer.lineage, placement }], outputs)
}

pub(super) fn merge(
    shared: &Arc<Shared>,
    table: TableId,
    layout: &Arc<TableLayout>,
    parts: Vec<StoredPart>,
    cancel: &Cancel,
) -> Result<()> {
    let input = |stored: &StoredPart| MergeInput { part: stored.part.clone(), deleted: stored.deleted.clone() };
    let inputs: Vec<_> = parts.iter().map(input).collect();
    let merged = drumlin_part::merge(&shared.options.resources, layout, &inputs, shared.part_namer(table), cancel)?;
    let outputs = shared.adopt(merged.part.into_iter().collect())?;
    let moves = Arc::new(merged.moves);
    let input = |(position, stored): (usize, &StoredPart)| {
        let moves = moves.clone();
        let placement = Box::new(move |row| moves.target(position, row).map(|row| (0, row)));
        Input { id: stored.id, deleted: stored.deleted.clone(), lineage: stored.lineage.clone(), placement }
    };
    // `parts` outlives the commit, so that the old files are removed here and not while commits wait.
    replace(shared, table, parts.iter().enumerate().map(input).collect(), outputs)
}

/// Commits the swap, carrying over the deletes that were committed since the inputs were read.
/// Does nothing if an input has gone meanwhile.
fn replace(shared: &Shared, table: TableId, inputs: Vec<Input>, mut outputs: Vec<StoredPart>) -> Result<()> {
    let heirs: Vec<_> = outputs.iter().map(|part| (part.id, part.lineage.clone())).collect();
    shared.with_journal(|journal| {
        let version = shared.version();
        let Some(data) = version.table(table) else { return Ok(()) };
        let mut successions = Vec::with_capacity(inputs.len());
        for input in inputs {
            let Some(source) = data.source(input.id) else { return Ok(()) };
            let successor = Successor { outputs: heirs.clone(), placement: input.placement };
            if let Some(deleted) = source.deleted {
                let (placed, _) = successor.place(&(&**deleted - &*input.deleted.unwrap_or_default()));
                for (output, rows) in outputs.iter_mut().zip(placed).filter(|(_, rows)| !rows.is_empty()) {
                    *Arc::make_mut(output.deleted.get_or_insert_default()) |= rows;
                }
            }
            successions.push((input.id, input.lineage, successor));
        }

        let mut draft = Draft::new(&version);
        let first_input = successions.first().map(|(id, ..)| *id);
        let additions = outputs.iter().filter(|part| part.live_rows() > 0);
        let additions = additions.flat_map(|part| TableChange::add_part(part, first_input));
        for change in additions.chain(successions.iter().map(|(id, ..)| TableChange::RemoveSource(*id))) {
            draft.push(Change::Table(table, change))?;
        }
        shared.publish(journal, draft, || {
            for (_, lineage, successor) in successions {
                lineage.successor.get_or_init(|| successor);
            }
        })
    })
}
