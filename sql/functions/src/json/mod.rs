//! `json` and `jsonb`, which share their kernels: both are text that [`Json`] reads in place.

mod access;
mod build;
mod clickhouse;
mod edit;
mod path;

use arrow::array::{Array, ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use drumlin_types::Result;
use drumlin_types::json::Json;

use crate::{Input, Output, Registry};

pub(crate) fn register(r: &mut Registry) {
    access::register(r);
    build::register(r);
    clickhouse::register(r);
    edit::register(r);
    path::register(r);
}

impl<'a> Input<'a> for Json<'a> {
    type Values = &'a StringViewArray;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        <&str as Input>::values(array)
    }

    fn get(values: Self::Values, row: usize) -> Self {
        Json::trusted(values.value(row))
    }
}

impl Output for Json<'_> {
    type Builder = <String as Output>::Builder;

    fn builder(rows: usize) -> Self::Builder {
        String::builder(rows)
    }

    fn append_to(self, builder: &mut Self::Builder) -> Result<()> {
        self.text().append_to(builder)
    }

    fn push_null(builder: &mut Self::Builder) {
        String::push_null(builder);
    }

    fn finish(builder: Self::Builder, data_type: &DataType) -> Result<ArrayRef> {
        String::finish(builder, data_type)
    }
}
