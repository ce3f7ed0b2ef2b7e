//! Window functions, and aggregates over windows.
//!
//! DataFusion sorts the rows and cuts them into partitions. Frames are computed here, a partition at a time: DataFusion's
//! sliding frames go wrong after an empty one, have no `EXCLUDE`, and measure `RANGE` with its own arithmetic.

mod aggregate;
mod frame;
mod functions;
mod session;
mod udwf;

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::expr::{Sort, WindowFunction};
use datafusion::logical_expr::{Expr, WindowFrame, WindowUDF};
use drumlin_types::{Result, Type, bail};

use self::frame::{BoundFrame, Frames};
pub use self::frame::{Exclude, Frame, FrameBound, FrameUnits};
pub(crate) use self::functions::register;
pub use self::session::with_window_session;
use crate::aggregate::{Over, State};
use crate::registry::Body;
use crate::{AggregateCall, Kind, Registry, SortKey, Typed, key};

/// An `OVER` clause, as it was written.
#[derive(Debug, Clone, Default)]
pub struct Window {
    pub partition_by: Vec<Typed>,
    pub order_by: Vec<SortKey>,
    pub frame: Frame,
    pub ignore_nulls: bool,
}

pub(crate) struct BoundWindow {
    partition_by: Vec<Expr>,
    order_by: Vec<Sort>,
    frame: BoundFrame,
    ignore_nulls: bool,
}

impl BoundWindow {
    fn new(window: Window) -> Result<BoundWindow> {
        let partition_by = window.partition_by.into_iter().map(|value| key(value.or_text()?));
        let order_by =
            window.order_by.iter().map(|it| Ok(key(it.value.clone().or_text()?)?.sort(it.ascending, it.nulls_first)));
        let order_by: Vec<Sort> = order_by.collect::<Result<_>>()?;
        Ok(BoundWindow {
            partition_by: partition_by.collect::<Result<_>>()?,
            frame: BoundFrame::new(window.frame, &window.order_by, &order_by)?,
            order_by,
            ignore_nulls: window.ignore_nulls,
        })
    }

    fn call(&self, function: Arc<WindowUDF>, args: Vec<Expr>) -> Expr {
        let mut call = WindowFunction::new(function, args);
        call.params.partition_by = self.partition_by.clone();
        call.params.order_by = self.order_by.clone();
        call.params.window_frame = WindowFrame::new(Some(true));
        call.into()
    }

    /// A function of the rows of a partition.
    fn over_partition(
        &self,
        name: String,
        args: Vec<Expr>,
        ty: Type,
        compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Typed {
        Typed::new(self.call(udwf::new(name, ty.arrow(), Arc::new(compute)), args), ty)
    }

    /// A function of the rows of a partition and of their frames.
    fn over_frames(
        &self,
        name: &str,
        mut args: Vec<Expr>,
        ty: Type,
        compute: impl Fn(&[ArrayRef], &Frames) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Typed {
        let (input_count, shape) = (args.len(), self.frame.shape);
        args.extend(self.frame.columns.iter().cloned());
        self.over_partition(format!("{name}[{shape}]"), args, ty, move |columns| {
            let (inputs, frame_columns) = columns.split_at(input_count);
            compute(inputs, &shape.frames(frame_columns, inputs[0].len())?)
        })
    }

    pub(crate) fn aggregate(&self, state: State, inputs: Vec<Typed>, filter: Option<Expr>) -> Typed {
        let (name, ty) = (format!("{}{}", state.name, if filter.is_some() { "_if" } else { "" }), state.result.clone());
        let input_count = inputs.len();
        let args = inputs.into_iter().map(|input| input.expr).chain(filter.map(Expr::is_true)).collect();
        self.over_frames(&name, args, ty, move |columns, frames| {
            aggregate::evaluate(&state, &columns[..input_count], columns.get(input_count), frames)
        })
    }
}

impl Registry {
    /// Binds a call with an `OVER` clause. The result is a scalar expression over one or more `Expr::WindowFunction`s.
    pub fn window(&self, name: &str, call: AggregateCall, window: Window) -> Result<Typed> {
        let window = BoundWindow::new(window)?;
        if call.within_group {
            bail!(FEATURE_NOT_SUPPORTED, "OVER is not supported for ordered-set aggregate {name}");
        }
        match self.kind(name) {
            Some(Kind::Scalar | Kind::SetReturning) => {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "OVER specified, but {name} is not a window function nor an aggregate function"
                )
            }
            Some(Kind::Aggregate | Kind::OrderedSet) if window.ignore_nulls => {
                bail!(FEATURE_NOT_SUPPORTED, "IGNORE NULLS is not supported for aggregates")
            }
            Some(Kind::Aggregate | Kind::OrderedSet) => return self.aggregate_over(name, call, Over::Frames(&window)),
            Some(Kind::Window) | None => {}
        }
        let resolved = self.resolve(name, &[Kind::Window], call.args.into())?;
        if call.filter.is_some() || call.distinct || !call.order_by.is_empty() || !call.parameters.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "{name} is not an aggregate, so it takes no FILTER, DISTINCT or ORDER BY");
        }
        let Body::Window(build) = resolved.overload.body else { bail!(INTERNAL_ERROR, "{name} is no window function") };
        build(resolved.args, &window)
    }
}
