//! Text: splitting it into tokens, searching it, and storing it so that a search rarely has to look at it.
//!
//! - A [`Tokenizer`] splits text into tokens.
//! - A [`TextQuery`] is one predicate: a token test, LIKE or a regular expression. It matches plain strings, and
//!   knows which pieces of text every match must hold.
//! - A [`TextWriter`] turns the values of one column of one segment into blocks of bytes. A log line becomes a
//!   template and its variables, each a code into a dictionary; prose becomes a code for each word; other text
//!   is kept whole, once per distinct value. A [`TextDraft`] does this for rows whose order is not known yet.
//!   The text index maps each token to the dictionary entries and granules that hold it. `column` gives the layout.
//! - A [`TextReader`] rebuilds values from the blocks, and a [`TextSearch`] answers a query from the dictionaries and
//!   codes, rebuilding only the rows that they leave undecided.
//!
//! The caller stores, checksums and caches the blocks, behind [`BlockSource`].

mod bits;
mod column;
mod error;
mod query;
mod reader;
mod search;
#[cfg(test)]
mod tests;
mod tokenizer;
mod write;

pub use column::{BlockSource, Decode, Decoded};
pub use error::{Error, Result};
pub use query::{Case, TextQuery};
pub use reader::{EncodedRows, LengthUnit, TextReader};
pub use search::TextSearch;
pub use tokenizer::Tokenizer;
pub use write::{DraftedText, TextBlocks, TextDraft, TextWriter};
