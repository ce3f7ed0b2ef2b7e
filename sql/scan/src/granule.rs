//! The selected rows of one granule, whose columns are read on demand.

use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::buffer::BooleanBuffer;
use drumlin_part::{ColumnId, LengthUnit, Rows, Segment, SegmentFilter, SegmentReader, Selection, TableLayout};

use crate::error::Result;
use crate::vector::{Runs, Vector, pick};

pub(crate) enum Backing<'a> {
    Stored {
        reader: &'a mut SegmentReader,
        granule: usize,
    },
    /// Rows that have not made a part yet count as one granule.
    Buffered {
        rows: &'a Rows,
        layout: &'a TableLayout,
    },
}

pub(crate) struct Granule<'a> {
    backing: Backing<'a>,
    first_address: u64,
    selection: Selection,
    rows: usize,
    decoded: Vec<(ColumnId, Vector)>,
    decoded_runs: Vec<(ColumnId, Option<Runs>)>,
}

impl<'a> Granule<'a> {
    pub fn new(backing: Backing<'a>, first_address: u64, selection: Selection, granule_rows: usize) -> Self {
        let rows = selection.len(granule_rows);
        Self { backing, first_address, rows, selection, decoded: Vec::new(), decoded_runs: Vec::new() }
    }

    /// How many rows are selected.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number within the granule of a selected row.
    pub fn row_number(&self, selected: usize) -> u32 {
        match &self.selection {
            Selection::All => selected as u32,
            Selection::Rows(rows) => rows[selected],
        }
    }

    pub fn keep_first(&mut self, rows: usize) {
        if rows < self.rows {
            self.selection = Selection::Rows((0..rows).map(|selected| self.row_number(selected)).collect());
            self.rows = rows;
            self.decoded.clear();
            self.decoded_runs.clear();
        }
    }

    pub fn column(&mut self, id: ColumnId) -> Result<Vector> {
        if let Some((_, vector)) = self.decoded.iter().find(|(decoded, _)| *decoded == id) {
            return Ok(vector.clone());
        }
        let vector = match (&mut self.backing, &self.selection) {
            (Backing::Stored { reader, granule }, selection) => reader.read(id, *granule, selection)?.into(),
            (Backing::Buffered { rows, layout }, Selection::All) => Vector::Plain(rows.column(layout, id)?),
            (Backing::Buffered { rows, layout }, Selection::Rows(selected)) => {
                Vector::Plain(pick(&rows.column(layout, id)?, selected.clone())?)
            }
        };
        self.decoded.push((id, vector.clone()));
        Ok(vector)
    }

    /// `None` unless the column is stored as runs here.
    pub fn runs(&mut self, id: ColumnId) -> Result<Option<Runs>> {
        if let Some((_, runs)) = self.decoded_runs.iter().find(|(decoded, _)| *decoded == id) {
            return Ok(runs.clone());
        }
        let Backing::Stored { reader, granule } = &mut self.backing else { return Ok(None) };
        let runs = reader.read_runs(id, *granule, &self.selection)?;
        let runs = runs.map(|runs| Runs { ends: runs.ends.into(), values: runs.values.into() });
        self.decoded_runs.push((id, runs.clone()));
        Ok(runs)
    }

    /// The segment and the granule's number there. `None` for rows that have not made a part yet.
    pub fn place(&self) -> Option<(&Arc<Segment>, usize)> {
        match &self.backing {
            Backing::Stored { reader, granule } => Some((reader.segment(), *granule)),
            Backing::Buffered { .. } => None,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.selection == Selection::All
    }

    /// Which of the selected rows pass a filter that was made for the granule's segment.
    pub fn test(&mut self, filter: &SegmentFilter) -> Result<Option<BooleanBuffer>> {
        let Backing::Stored { reader, granule } = &mut self.backing else { return Ok(None) };
        Ok(Some(reader.test(filter, *granule, &self.selection)?))
    }

    /// The lengths of a text column's values, where storage knows them without rebuilding the strings.
    pub fn text_lengths(&mut self, id: ColumnId, unit: LengthUnit) -> Result<Option<Vector>> {
        let Backing::Stored { reader, granule } = &mut self.backing else { return Ok(None) };
        Ok(Some(Vector::Plain(Arc::new(reader.text_lengths(id, *granule, &self.selection, unit)?))))
    }

    pub fn addresses(&self) -> Vector {
        let address = |selected| self.first_address + u64::from(self.row_number(selected));
        Vector::Plain(Arc::new(UInt64Array::from_iter_values((0..self.rows).map(address))))
    }
}
