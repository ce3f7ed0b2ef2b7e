//! One invocation of a kernel, and the loops that run a closure over its rows.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, ListArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use drumlin_types::{Format, Result, Type, bail};
use parking_lot::Mutex;

use crate::QueryContext;
use crate::row::{Input, Output, wrong_form};

/// The longest text or byte string that a function makes; PostgreSQL's limit.
const VALUE_BYTES_MAX: usize = (1 << 30) - 5;

/// A loop looks for a cancel after so many rows, and after each value of so many bytes.
const CANCEL_POLL_ROWS: usize = 256;
pub(crate) const CANCEL_POLL_BYTES: usize = 1 << 12;

#[inline]
pub(crate) fn check_value_bytes(bytes: usize) -> Result<usize> {
    if bytes > VALUE_BYTES_MAX {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large");
    }
    drumlin_types::require_memory(bytes).map(|()| bytes)
}

/// What a call site last prepared, and for which key.
pub(crate) type Cache = Mutex<Option<(String, Arc<dyn Any + Send + Sync>)>>;

/// The values of one argument. A constant is an array of one row.
#[derive(Clone)]
pub(crate) struct Argument {
    pub array: ArrayRef,
    pub is_constant: bool,
}

impl Argument {
    /// Where the value for `row` lies in `array`.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }
}

impl Datum for Argument {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

/// An argument, read as `T`.
pub struct Column<'a, T: Input<'a>> {
    values: T::Values,
    /// Zero for a constant, so that every row reads its one value without a branch.
    row_mask: usize,
}

impl<'a, T: Input<'a>> Column<'a, T> {
    #[inline]
    pub fn get(&self, row: usize) -> T {
        T::get(self.values, row & self.row_mask)
    }
}

/// The arguments of a kernel for one batch. If all are constant, the batch has one row.
pub struct Call<'a> {
    pub(crate) args: &'a [Argument],
    pub(crate) arg_types: &'a [Type],
    pub(crate) result_type: &'a Type,
    pub(crate) rows: usize,
    pub(crate) is_strict: bool,
    pub(crate) context: &'a QueryContext,
    pub(crate) cache: &'a Cache,
}

impl<'a> Call<'a> {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn arity(&self) -> usize {
        self.args.len()
    }

    pub fn arg_type(&self, index: usize) -> &'a Type {
        &self.arg_types[index]
    }

    pub fn result_type(&self) -> &'a Type {
        self.result_type
    }

    /// Only for functions that are declared stable or volatile.
    pub fn context(&self) -> &'a QueryContext {
        self.context
    }

    pub fn format(&self) -> &'a Format {
        &self.context.format
    }

    /// An argument with a value for every row, even if it is constant.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        self.spread(&self.args[index])
    }

    pub(crate) fn spread(&self, Argument { array, is_constant }: &Argument) -> Result<ArrayRef> {
        if *is_constant && self.rows != 1 {
            return Ok(take(array, &UInt32Array::from_value(0, self.rows), None)?);
        }
        Ok(array.clone())
    }

    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.arity()).map(|index| self.array(index)).collect()
    }

    pub fn column<T: Input<'a>>(&self, index: usize) -> Result<Column<'a, T>> {
        let Argument { array, is_constant } = &self.args[index];
        let values = T::values(array).ok_or_else(|| wrong_form(array.data_type()))?;
        Ok(Column { values, row_mask: if *is_constant { 0 } else { usize::MAX } })
    }

    /// An argument that only some overloads of the kernel have.
    pub fn optional_column<T: Input<'a>>(&self, index: usize) -> Result<Option<Column<'a, T>>> {
        (index < self.arity()).then(|| self.column(index)).transpose()
    }

    /// The arguments from `first` on, for a variadic parameter.
    pub fn columns<T: Input<'a>>(&self, first: usize) -> Result<Vec<Column<'a, T>>> {
        (first..self.arity()).map(|index| self.column(index)).collect()
    }

    /// The value of an argument that is constant and not NULL.
    pub fn constant<T: Input<'a>>(&self, index: usize) -> Result<Option<T>> {
        let Argument { array, is_constant } = &self.args[index];
        (*is_constant && array.is_valid(0)).then(|| Ok(self.column::<T>(index)?.get(0))).transpose()
    }

    pub(crate) fn list(&self, index: usize) -> Result<&'a ListArray> {
        let array = &self.args[index].array;
        array.as_list_opt().ok_or_else(|| wrong_form(array.data_type()))
    }

    /// The items of all the lists of an argument. Read the argument as `Range<usize>` to find those of a row.
    pub fn items(&self, index: usize) -> Result<&'a ArrayRef> {
        Ok(self.list(index)?.values())
    }

    /// The result of `prepare`, which runs again only when this call site sees another key.
    pub fn cached<T: Any + Send + Sync>(&self, key: &str, prepare: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some((_, value)) = self.cache.lock().as_ref().filter(|(known, _)| known == key)
            && let Ok(value) = value.clone().downcast()
        {
            return Ok(value);
        }
        let value = Arc::new(prepare()?);
        *self.cache.lock() = Some((key.to_owned(), value.clone()));
        Ok(value)
    }

    /// The rows whose result is NULL because an argument is.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.nulls_among(&[])
    }

    /// `sees_null` says, for the leading arguments, whether the closure handles their NULLs itself.
    fn nulls_among(&self, sees_null: &[bool]) -> Option<NullBuffer> {
        let mut nulls = None;
        for (index, Argument { array, is_constant }) in self.args.iter().enumerate() {
            if array.null_count() > 0 && (self.is_strict || sees_null.get(index) == Some(&false)) {
                if *is_constant {
                    return Some(NullBuffer::new_null(self.rows));
                }
                nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
            }
        }
        nulls
    }

    /// Fails once the statement is cancelled. The loops here ask now and then; a kernel whose rows can be slow asks too.
    pub fn check_cancelled(&self) -> Result<()> {
        self.context.hooks.check_cancelled()
    }

    /// For a text that grows piece by piece: fails if it is too long, or if it is long and the statement was cancelled.
    pub(crate) fn check_growth(&self, bytes: usize) -> Result<()> {
        if check_value_bytes(bytes)? > CANCEL_POLL_BYTES { self.check_cancelled() } else { Ok(()) }
    }

    pub(crate) fn push_repeated(&self, text: &str, times: usize, out: &mut String) -> Result<()> {
        const PIECE_BYTES: usize = 1 << 20;
        let bytes = check_value_bytes(text.len().saturating_mul(times))?;
        let piece = text.repeat(times.min(PIECE_BYTES.div_ceil(text.len().max(1))));
        let end = out.len() + bytes;
        out.reserve(bytes);
        while end - out.len() > piece.len() {
            self.check_cancelled()?;
            out.push_str(&piece);
        }
        out.push_str(&piece[..end - out.len()]);
        Ok(())
    }

    fn fill<R: Output>(&self, sees_null: &[bool], mut compute: impl FnMut(usize) -> R) -> Result<ArrayRef> {
        let nulls = self.nulls_among(sees_null);
        let mut builder = R::builder(self.rows);
        for start in (0..self.rows).step_by(CANCEL_POLL_ROWS) {
            if start > 0 {
                self.check_cancelled()?;
            }
            for row in start..self.rows.min(start + CANCEL_POLL_ROWS) {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    R::push_null(&mut builder);
                } else {
                    compute(row).append_to(&mut builder)?;
                }
            }
        }
        R::finish(builder, &self.result_type.arrow())
    }

    /// Computes each row from its number. Unless the function is called on NULL, rows with a NULL argument are skipped.
    pub fn map_rows<R: Output>(&self, compute: impl FnMut(usize) -> R) -> Result<ArrayRef> {
        self.fill(&[], compute)
    }

    /// Computes each row from its first argument. A NULL gives NULL, unless it is read as an `Option`.
    pub fn map1<A: Input<'a>, R: Output>(&self, mut compute: impl FnMut(A) -> R) -> Result<ArrayRef> {
        let a = self.column(0)?;
        self.fill(&[A::SEES_NULL], |row| compute(a.get(row)))
    }

    pub fn map2<A: Input<'a>, B: Input<'a>, R: Output>(&self, mut compute: impl FnMut(A, B) -> R) -> Result<ArrayRef> {
        let (a, b) = (self.column(0)?, self.column(1)?);
        self.fill(&[A::SEES_NULL, B::SEES_NULL], |row| compute(a.get(row), b.get(row)))
    }

    pub fn map3<A: Input<'a>, B: Input<'a>, C: Input<'a>, R: Output>(
        &self,
        mut compute: impl FnMut(A, B, C) -> R,
    ) -> Result<ArrayRef> {
        let (a, b, c) = (self.column(0)?, self.column(1)?, self.column(2)?);
        self.fill(&[A::SEES_NULL, B::SEES_NULL, C::SEES_NULL], |row| compute(a.get(row), b.get(row), c.get(row)))
    }

    pub fn map4<A: Input<'a>, B: Input<'a>, C: Input<'a>, D: Input<'a>, R: Output>(
        &self,
        mut compute: impl FnMut(A, B, C, D) -> R,
    ) -> Result<ArrayRef> {
        let (a, b, c, d) = (self.column(0)?, self.column(1)?, self.column(2)?, self.column(3)?);
        let sees_null = [A::SEES_NULL, B::SEES_NULL, C::SEES_NULL, D::SEES_NULL];
        self.fill(&sees_null, |row| compute(a.get(row), b.get(row), c.get(row), d.get(row)))
    }

    fn fill_text(
        &self,
        sees_null: &[bool],
        write: &mut dyn FnMut(usize, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        let nulls = self.nulls_among(sees_null);
        let (mut builder, mut text) = (String::builder(self.rows), String::new());
        for row in 0..self.rows {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                String::push_null(&mut builder);
                continue;
            }
            if text.len() > CANCEL_POLL_BYTES || (row + 1).is_multiple_of(CANCEL_POLL_ROWS) {
                self.check_cancelled()?;
            }
            text.clear();
            write(row, &mut text)?;
            text.as_str().append_to(&mut builder)?;
        }
        String::finish(builder, &self.result_type.arrow())
    }

    /// Like [`Call::map_rows`] for a text result, which the closure writes into one reused buffer.
    pub fn write_rows(&self, mut write: impl FnMut(usize, &mut String) -> Result<()>) -> Result<ArrayRef> {
        self.fill_text(&[], &mut write)
    }

    /// Like [`Call::write_rows`], and skips the rows where the first argument is NULL.
    pub(crate) fn write_rows_with<A: Input<'a>>(
        &self,
        mut write: impl FnMut(usize, A, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        let a = self.column(0)?;
        self.fill_text(&[A::SEES_NULL], &mut |row, out| write(row, a.get(row), out))
    }

    pub fn write1<A: Input<'a>>(&self, mut write: impl FnMut(A, &mut String) -> Result<()>) -> Result<ArrayRef> {
        self.write_rows_with(|_, a, out| write(a, out))
    }

    pub fn write2<A: Input<'a>, B: Input<'a>>(
        &self,
        mut write: impl FnMut(A, B, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (a, b) = (self.column(0)?, self.column(1)?);
        self.fill_text(&[A::SEES_NULL, B::SEES_NULL], &mut |row, out| write(a.get(row), b.get(row), out))
    }

    pub fn write3<A: Input<'a>, B: Input<'a>, C: Input<'a>>(
        &self,
        mut write: impl FnMut(A, B, C, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (a, b, c) = (self.column(0)?, self.column(1)?, self.column(2)?);
        let sees_null = [A::SEES_NULL, B::SEES_NULL, C::SEES_NULL];
        self.fill_text(&sees_null, &mut |row, out| write(a.get(row), b.get(row), c.get(row), out))
    }
}
