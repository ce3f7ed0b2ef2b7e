//! COPY to and from a file on the server.

use std::io::Write;

use drumlin_catalog::{READ_SERVER_FILES, WRITE_SERVER_FILES};
use drumlin_lake::{FileFormat, InputFile, OutputFile, ParquetWriter, blocking};
use drumlin_syntax::{Copy, CopyOption, CopySubject, quote_identifier, quote_literal};
use drumlin_types::{Error, Result, bail};
use itertools::Itertools;

use crate::context::StatementContext;
use crate::plan::{Body, Plan, without_position};
use crate::{CopyIn, CopyOut, Outcome, Rows, write};

const READ_BYTES: usize = 1 << 20;

/// Gives the command tag.
pub(crate) async fn copy_with_file(mut cx: StatementContext, copy: &Copy, path: &str, source: &str) -> Result<String> {
    let (role, action) = match copy.loads {
        true => (READ_SERVER_FILES, "COPY from a file"),
        false => (WRITE_SERVER_FILES, "COPY to a file"),
    };
    cx.scope.require_role(&cx.scope.authority, role, action)?;
    let (mut copy, activity) = (copy.clone(), cx.scope.activity.clone());
    // Called while the rows are held: dropping them first would record the statement as abandoned.
    let fail = |error: &Error| activity.fail(error);
    let format = match option(&copy, "format") {
        Some(name) => name.eq_ignore_ascii_case("parquet").then_some(FileFormat::Parquet),
        None => FileFormat::of_name(path),
    };
    match format {
        Some(FileFormat::Parquet) if copy.filter.is_some() => {
            bail!(FEATURE_NOT_SUPPORTED, "COPY with WHERE is not supported for Parquet")
        }
        Some(FileFormat::Parquet) if copy.loads => return load_parquet(&mut cx, &copy, path).await,
        Some(FileFormat::Parquet) => {
            require_only(&copy, &["format", "compression"])?;
            let mut rows = write::copied_rows(&mut cx, &copy.subject, source).await?;
            return write_parquet(&mut rows, path, option(&copy, "compression")).await.inspect_err(fail);
        }
        Some(FileFormat::Csv) if copy.options.is_empty() => {
            // A first line is never skipped on a guess: it must name the columns.
            let header = if copy.loads { "match" } else { "true" };
            let options = [("format", "csv"), ("header", header)];
            copy.options = options.map(|(name, value)| (name.into(), CopyOption::Value(value.into()))).into();
        }
        _ => {}
    }
    match write::copy(cx, &copy, source).await? {
        Outcome::CopyIn(input) => load_text(input, path).await,
        Outcome::CopyOut(mut output) => write_text(&mut output, path).await.inspect_err(fail),
        _ => bail!(INTERNAL_ERROR, "COPY gave no stream"),
    }
}

fn option<'a>(copy: &'a Copy, name: &str) -> Option<&'a str> {
    copy.options.iter().find_map(|option| match option {
        (given, CopyOption::Value(value)) if given == name => Some(value.as_str()),
        _ => None,
    })
}

fn require_only(copy: &Copy, known: &[&str]) -> Result<()> {
    match copy.options.iter().find(|(name, _)| !known.contains(&name.as_str())) {
        Some((name, _)) => bail!(SYNTAX_ERROR, "option \"{name}\" does not apply to Parquet here"),
        None => Ok(()),
    }
}

async fn write_parquet(rows: &mut Rows, path: &str, compression: Option<&str>) -> Result<String> {
    let columns = rows.columns().iter().map(|column| drumlin_lake::Column::nullable(&column.name, column.ty.clone()));
    let mut writer = ParquetWriter::create(path, &columns.collect_vec(), compression)?;
    let mut count = 0;
    while let Some(batch) = rows.next().await? {
        count += batch.num_rows();
        writer = blocking(move || writer.write(&batch).map(|()| writer)).await?;
    }
    blocking(move || writer.finish()).await.map(|()| format!("COPY {count}"))
}

/// The file's columns go to the table's by position.
async fn load_parquet(cx: &mut StatementContext, copy: &Copy, path: &str) -> Result<String> {
    require_only(copy, &["format"])?;
    let CopySubject::Table { name, columns } = &copy.subject else {
        bail!(SYNTAX_ERROR, "COPY FROM needs a table, not a query")
    };
    let quoted = |names: &[String], separator| names.iter().map(|name| quote_identifier(name)).join(separator);
    let columns = if columns.is_empty() { String::new() } else { format!("({})", quoted(columns, ", ")) };
    let sql =
        format!("INSERT INTO {}{columns} SELECT * FROM file({}, Parquet)", quoted(name, "."), quote_literal(path));
    let insert = async {
        let command = drumlin_syntax::parse(&sql)?.remove(0).command;
        Plan::bind(&cx.scope, &command, &sql, Vec::new())?.lock_tables(cx).await?;
        // The table may have changed during the wait for its lock.
        if let Body::Write(insert) = Plan::bind(&cx.scope, &command, &sql, Vec::new())?.body
            && let Outcome::Command(tag) = write::execute(cx, &insert, &[]).await?
        {
            return Ok(tag.replace("INSERT 0", "COPY"));
        }
        bail!(INTERNAL_ERROR, "COPY gave no count")
    };
    insert.await.map_err(without_position)
}

async fn write_text(output: &mut CopyOut, path: &str) -> Result<String> {
    let mut file = OutputFile::create(path)?;
    while let Some(chunk) = output.next().await? {
        file = blocking(move || Ok(file.write_all(&chunk.bytes).map(|()| file)?)).await?;
    }
    blocking(move || file.finish()).await.map(|()| output.tag())
}

async fn load_text(mut input: CopyIn, path: &str) -> Result<String> {
    let mut unread = Some(InputFile::local(path).await?);
    while let Some(mut file) = unread {
        let bytes;
        (unread, bytes) = blocking(move || {
            let mut bytes = Vec::new();
            Ok((file.read_more(READ_BYTES, &mut bytes)?.then_some(file), bytes))
        })
        .await?;
        input.send(bytes.into()).await?;
    }
    input.finish().await
}
