//! COPY, with its options in both of PostgreSQL's spellings.

use drumlin_types::Result;
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::{Copy, CopyOption, CopySubject};

impl Reader {
    pub(super) fn copy(&mut self) -> Result<Copy> {
        let mut options = Vec::new();
        if self.eat("BINARY") {
            options.push(format_option("binary"));
        }
        let subject = match self.token(0) {
            Token::LParen => CopySubject::Query(self.parenthesized(Self::plannable)?),
            _ => CopySubject::Table { name: self.name()?, columns: self.optional_list(Self::identifier)? },
        };
        let loads = matches!(subject, CopySubject::Table { .. }) && self.eat("FROM");
        if !loads {
            self.expect("TO")?;
        }
        self.refuse_any(&["PROGRAM"])?;
        let file = self.eat_any(&["STDIN", "STDOUT"]).is_none().then(|| self.string()).transpose()?;
        if self.eat_any(&["USING DELIMITERS", "DELIMITERS"]).is_some() {
            options.push(("delimiter".to_owned(), CopyOption::Value(self.string()?)));
        }
        self.eat("WITH");
        options.extend(self.optional_list(Self::copy_option)?);
        while let Some(option) = self.old_copy_option()? {
            options.push(option);
        }
        let filter = if loads { self.after("WHERE", Self::expr)? } else { None };
        Ok(Copy { subject, loads, file, options, filter })
    }

    fn copy_option(&mut self) -> Result<(String, CopyOption)> {
        let name = self.label()?;
        let value = match self.token(0) {
            Token::Comma | Token::RParen => CopyOption::Present,
            Token::LParen => CopyOption::Columns(self.parenthesized_list(Self::value)?),
            Token::Mul => self.copy_columns()?,
            _ => CopyOption::Value(self.value()?),
        };
        Ok((name, value))
    }

    fn copy_columns(&mut self) -> Result<CopyOption> {
        if self.eat_token(&Token::Mul) {
            Ok(CopyOption::AllColumns)
        } else {
            self.list(Self::identifier).map(CopyOption::Columns)
        }
    }

    fn old_copy_option(&mut self) -> Result<Option<(String, CopyOption)>> {
        let option_name = |phrase: &str| phrase.to_ascii_lowercase().replace(' ', "_");
        Ok(if let Some(format) = self.eat_any(&["BINARY", "CSV"]) {
            Some(format_option(&option_name(format)))
        } else if let Some(flag) = self.eat_any(&["HEADER", "FREEZE"]) {
            Some((option_name(flag), CopyOption::Present))
        } else if let Some(name) = self.eat_any(&["DELIMITER", "NULL", "QUOTE", "ESCAPE", "ENCODING"]) {
            self.eat("AS");
            Some((option_name(name), CopyOption::Value(self.string()?)))
        } else if let Some(name) = self.eat_any(&["FORCE QUOTE", "FORCE NOT NULL", "FORCE NULL"]) {
            Some((option_name(name), self.copy_columns()?))
        } else {
            None
        })
    }
}

fn format_option(format: &str) -> (String, CopyOption) {
    ("format".to_owned(), CopyOption::Value(format.to_owned()))
}
