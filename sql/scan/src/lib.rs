//! The MergeTree scan: where DataFusion's plans meet the parts on disk.
//!
//! [`MergeTreeTable`] takes a query's filters, which `filter` translates for storage. The plan node
//! (`exec`) then runs on several threads, which share the granules that the indexes kept (`work`).
//! Expressions are computed on encoded values, once per dictionary entry where possible (`operand`).
//!
//! Most of the speed comes from [`fold_into_scans`], which folds the operators above a scan into it.
//! A scan ends in one of three ways: `rows` emits the matching rows, `aggregate` groups them on
//! dictionary codes, and `top_k` fetches only those that can win an `ORDER BY ... LIMIT`.

mod aggregate;
mod columns;
mod condition;
mod context;
mod error;
mod exec;
mod filter;
mod granule;
mod implied;
mod json_paths;
mod operand;
mod order;
mod rows;
mod rules;
mod scan;
mod statistics;
mod steps;
mod table;
mod top_k;
mod vector;
mod work;

pub use context::ScanContext;
pub use error::{part_error, store_error};
pub use json_paths::{JsonDocuments, json_path};
pub use rules::fold_into_scans;
pub use statistics::ScanStatistics;
pub use table::{MergeTreeTable, ROW_ADDRESS, TableScanInfo};
