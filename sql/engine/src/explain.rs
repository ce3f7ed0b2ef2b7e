//! EXPLAIN: the physical plan, whose scans tell how many granules each index kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::ScalarValue;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use drumlin_syntax::Explain;
use drumlin_types::{Result, Type, bail};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::context::StatementContext;
use crate::outcome::{Outcome, Rows};
use crate::plan::Body;
use crate::{Column, write};

/// Plans nest as deeply as their queries do. Deeper nodes are left out.
const DEPTH_MAX: usize = 100;

pub(crate) fn columns(explain: &Explain) -> Arc<[Column]> {
    [Column::new("QUERY PLAN", if explain.json { Type::Json } else { Type::Text })].into()
}

struct Node {
    /// The operator on the first line, and any details below.
    text: String,
    /// The rows that it gave, and the processor time that it took.
    actual: Option<(usize, Duration)>,
    children: Vec<Node>,
}

pub(crate) async fn run(
    cx: &mut StatementContext,
    explain: &Explain,
    body: &Body,
    parameters: &[ScalarValue],
) -> Result<Outcome> {
    let (planner, started) = (cx.scope.planner(), Instant::now());
    let (root, planning) = match body {
        Body::Query(query) if explain.analyze => {
            let plan = planner.plan(&query.plan, parameters).await?;
            let planning = started.elapsed();
            let mut batches = planner.execute(plan.clone())?;
            while batches.try_next().await?.is_some() {}
            (Node::of(plan.as_ref(), explain.verbose, 0), planning)
        }
        Body::Query(query) => {
            (Node::of(planner.explain(&query.plan, parameters).await?.as_ref(), explain.verbose, 0), started.elapsed())
        }
        Body::Write(write) => {
            let mut root = Node { text: write.verb().to_owned(), actual: None, children: Vec::new() };
            if let Some(plan) = write.plan() {
                root.children.push(Node::of(planner.explain(plan, parameters).await?.as_ref(), explain.verbose, 0));
            }
            let planning = started.elapsed();
            if explain.analyze {
                write::execute(cx, write, parameters).await?;
            }
            (root, planning)
        }
        Body::Unbound => bail!(FEATURE_NOT_SUPPORTED, "only queries and writes can be explained"),
    };

    let (usage, milliseconds) = (cx.scope.activity.usage(), |time: Duration| time.as_micros() as f64 / 1000.0);
    let totals = [
        ("Read Rows", usage.read_rows as f64, ""),
        ("Read Bytes", usage.read_bytes as f64, ""),
        ("Peak Memory", usage.peak_memory as f64, " bytes"),
        ("Planning Time", milliseconds(planning), " ms"),
        ("Execution Time", milliseconds(started.elapsed() - planning), " ms"),
    ];
    let totals = totals.into_iter().filter(|_| explain.analyze);
    let mut lines = Vec::new();
    if explain.json {
        let mut report = json!({ "Plan": root.to_json() });
        totals.for_each(|(name, value, _)| report[name] = value.into());
        lines.push(format!("{:#}", json!([report])));
    } else {
        root.write(0, &mut lines);
        lines.extend(totals.map(|(name, value, unit)| format!("{name}: {value}{unit}")));
    }
    Rows::from_values(columns(explain), lines.into_iter().map(|line| vec![line.into()]).collect(), "EXPLAIN")
        .map(Outcome::Rows)
}

impl Node {
    fn of(plan: &dyn ExecutionPlan, verbose: bool, depth: usize) -> Self {
        let text = displayable(plan).set_show_schema(verbose).one_line().to_string();
        let metrics = plan.metrics().unwrap_or_default();
        let time = Duration::from_nanos(metrics.elapsed_compute().unwrap_or(0) as u64);
        let children = plan.children().into_iter().filter(|_| depth < DEPTH_MAX);
        Self {
            // Hidden columns have a NUL in their names, which would end a client's string.
            text: text.trim_end().replace('\0', ""),
            actual: metrics.output_rows().map(|rows| (rows, time)),
            children: children.map(|child| Self::of(child.as_ref(), verbose, depth + 1)).collect(),
        }
    }

    fn write(&self, depth: usize, lines: &mut Vec<String>) {
        let mut actual = self.actual.map(|(rows, time)| format!("  (actual rows={rows} time={time:.3?})"));
        for line in self.text.lines() {
            lines.push(format!("{}{line}{}", "  ".repeat(depth), actual.take().unwrap_or_default()));
        }
        self.children.iter().for_each(|child| child.write(depth + 1, lines));
    }

    fn to_json(&self) -> Value {
        let (operator, details) = self.text.split_once(':').unwrap_or((&self.text, ""));
        let mut node = json!({ "Node Type": operator, "Details": details.trim() });
        if let Some((rows, time)) = self.actual {
            node["Actual Rows"] = rows.into();
            node["Actual Total Time"] = (time.as_micros() as f64 / 1000.0).into();
        }
        if !self.children.is_empty() {
            node["Plans"] = self.children.iter().map(Self::to_json).collect();
        }
        node
    }
}
