//! JSON paths as columns: which paths storage keeps on their own, and the expressions that read one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use drumlin_part::{DocumentFormat, DocumentPath};
use drumlin_types::json::{Json, JsonKind};
use itertools::Itertools;

use crate::columns::literal;

/// A path gets a column if at least one document in this many has it.
const RARITY_MAX: usize = 32;
const PATHS_MAX: usize = 128;
const DEPTH_MAX: usize = 8;

/// `json` and `jsonb`. The value at a path is what `->>` gives for its last key.
#[derive(Debug)]
pub struct JsonDocuments;

impl DocumentFormat for JsonDocuments {
    fn frequent_paths(&self, sample: &ArrayRef) -> Vec<DocumentPath> {
        let mut counts = BTreeMap::new();
        for document in sample.as_string_view().iter().flatten() {
            for_each_scalar(Json::trusted(document), &mut Vec::new(), &mut |path, _| {
                *counts.entry(path.to_vec()).or_insert(0) += 1;
            });
        }
        let frequent = counts.into_iter().filter(|(_, count)| count * RARITY_MAX >= sample.len());
        let commonest = frequent.sorted_by_key(|(_, count)| std::cmp::Reverse(*count)).take(PATHS_MAX);
        commonest.map(|(path, _)| path.into_iter().map(Cow::into_owned).collect()).sorted().collect()
    }

    fn extract(&self, documents: &ArrayRef, paths: &[DocumentPath]) -> drumlin_part::Result<Vec<ArrayRef>> {
        let mut tree = PathTree::default();
        paths.iter().enumerate().for_each(|(number, path)| tree.insert(path, number));
        let mut columns: Vec<_> = paths.iter().map(|_| StringViewBuilder::with_capacity(documents.len())).collect();
        let mut found = vec![None; paths.len()];
        for document in documents.as_string_view() {
            tree.find(document.map_or(Json::NULL, Json::trusted), &mut found);
            for (column, value) in columns.iter_mut().zip(&mut found) {
                column.append_option(value.take().and_then(Json::to_text));
            }
        }
        Ok(columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect())
    }
}

/// Visits the scalars that keys alone lead to.
pub(crate) fn for_each_scalar<'a>(
    json: Json<'a>,
    path: &mut Vec<Cow<'a, str>>,
    visit: &mut dyn FnMut(&[Cow<'a, str>], Json<'a>),
) {
    for (key, value) in json.members() {
        path.push(key);
        match value.kind() {
            JsonKind::Object if path.len() < DEPTH_MAX => for_each_scalar(value, path, visit),
            JsonKind::Object | JsonKind::Array => {}
            _ => visit(path, value),
        }
        path.pop();
    }
}

/// Paths joined at their common keys, so that one pass over a document finds them all.
#[derive(Default)]
struct PathTree<'p> {
    /// The number of the path that ends here.
    ending: Option<usize>,
    /// The numbers of all paths that end here or below.
    passing: Vec<usize>,
    children: Vec<(&'p str, PathTree<'p>)>,
}

impl<'p> PathTree<'p> {
    fn insert(&mut self, path: &'p [String], number: usize) {
        let mut node = self;
        for key in path {
            let place = node.children.iter().position(|(known, _)| known == key).unwrap_or(node.children.len());
            if place == node.children.len() {
                node.children.push((key, Self::default()));
            }
            node = &mut node.children[place].1;
            node.passing.push(number);
        }
        node.ending = Some(number);
    }

    #[recursive::recursive]
    fn find<'a>(&self, json: Json<'a>, found: &mut [Option<Json<'a>>]) {
        for (key, value) in json.members() {
            let Some((_, child)) = self.children.iter().find(|(wanted, _)| *wanted == key) else { continue };
            if !child.children.is_empty() {
                // In `json` a key may come again, and its last value counts.
                child.passing.iter().for_each(|&number| found[number] = None);
                child.find(value, found);
            }
            if let Some(number) = child.ending {
                found[number] = Some(value);
            }
        }
    }
}

/// For an expression that gives the text at a path of a column: the column's position, and the path.
pub fn json_path(expr: &PhysicalExprRef) -> Option<(usize, DocumentPath)> {
    match step(expr)? {
        (document, keys, true) => json_part(document).map(|(column, path)| (column, [path, keys].concat())),
        _ => None,
    }
}

/// The same for an expression that gives JSON. The path is empty for the column itself.
pub(crate) fn json_part(mut expr: &PhysicalExprRef) -> Option<(usize, DocumentPath)> {
    let mut path = DocumentPath::new();
    while let Some((document, keys, false)) = step(expr) {
        path.splice(..0, keys);
        expr = document;
    }
    Some((expr.downcast_ref::<Column>()?.index(), path))
}

/// For a call that follows constant keys: its document, the keys, and whether it gives text.
fn step(expr: &PhysicalExprRef) -> Option<(&PhysicalExprRef, DocumentPath, bool)> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let (may_index, gives_text) = match call.name() {
        "->" => (false, false),
        "->>" => (false, true),
        "#>" | "json_extract_path" | "jsonb_extract_path" => (true, false),
        "#>>" | "json_extract_path_text" | "jsonb_extract_path_text" => (true, true),
        _ => return None,
    };
    let (document, steps) = call.args().split_first()?;
    let mut keys = DocumentPath::new();
    for step in steps {
        match literal(step)? {
            ScalarValue::List(lists) if lists.iter().all(|list| list.is_some()) => {
                for key in lists.value(0).as_string_view_opt()? {
                    keys.push(key?.to_owned());
                }
            }
            key => keys.push(key.try_as_str()??.to_owned()),
        }
    }
    // A key that is a number also picks from an array, which stored paths do not.
    let is_ambiguous = may_index && keys.iter().any(|key| key.trim().parse::<i64>().is_ok());
    (!keys.is_empty() && !is_ambiguous).then_some((document, keys, gives_text))
}
