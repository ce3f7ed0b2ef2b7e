//! As in ClickHouse, `hasAnyTokens` and `hasAllTokens` split a value as its text index does.

use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_functions::{Arguments, Typed};
use drumlin_types::Result;

use crate::{Binder, Table, plan};

impl Binder<'_> {
    /// Notes the text indexes of a table whose columns `scan` gives.
    pub(crate) fn learn_tokenizers(&mut self, table: &Table, scan: &LogicalPlan) -> Result<()> {
        for (indexed, tokenizer) in &table.tokenizers {
            let (written, unique) = (table.source.schema(), scan.schema().fields());
            let indexed = plan::replace(indexed.clone(), &mut |part| {
                let Expr::Column(column) = part else { return Ok(None) };
                Ok(Some(plan::column(&unique[written.index_of(&column.name)?])))
            })?;
            self.tokenizers.push((indexed, tokenizer.clone()));
        }
        Ok(())
    }

    pub(super) fn add_tokenizer(&self, function: &str, arguments: &mut Arguments) {
        if matches!(function, "hasanytokens" | "hasanytoken" | "hasalltokens" | "hasalltoken")
            && arguments.named.is_empty()
            && let [value, _] = &arguments.positional[..]
            && let Some((_, tokenizer)) = self.tokenizers.iter().find(|(indexed, _)| *indexed == value.expr)
        {
            arguments.positional.push(Typed::text(tokenizer));
        }
    }
}
