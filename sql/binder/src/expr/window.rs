//! `OVER` clauses and named windows.

use drumlin_functions::{Exclude, Frame, FrameBound, FrameUnits, Typed, Window};
use drumlin_types::{Result, bail};
use sqlparser::ast::{self, NamedWindowDefinition, NamedWindowExpr, OrderBySort, WindowFrameBound, WindowType};

use super::call::{AGGREGATE_ARGUMENTS, ArgumentList};
use super::{Clause, Context};
use crate::binder::check_length;
use crate::{Binder, ident_name, object_name};

const NAMED_WINDOWS_MAX: usize = 256;

/// Whether an item of ORDER BY ascends, and whether NULLs come first.
pub(crate) fn direction(item: &ast::OrderByExpr) -> Result<(bool, bool)> {
    if item.with_fill.is_some() {
        bail!(FEATURE_NOT_SUPPORTED, "ORDER BY ... WITH FILL is not supported");
    }
    let ascending = match &item.options.sort {
        None | Some(OrderBySort::Asc) => true,
        Some(OrderBySort::Desc) => false,
        Some(OrderBySort::Using(operator)) => match object_name(operator)?.last().map(String::as_str) {
            Some("<") => true,
            Some(">") => false,
            _ => bail!(WRONG_OBJECT_TYPE, "operator {operator} is not a valid ordering operator"),
        },
    };
    Ok((ascending, item.options.nulls_first.unwrap_or(!ascending)))
}

/// A window with what it inherits from named ones filled in.
#[derive(Clone, Copy, Default)]
struct Definition<'w> {
    partition_by: &'w [ast::Expr],
    order_by: &'w [ast::OrderByExpr],
    frame: Option<&'w ast::WindowFrame>,
    exclude: Option<&'w str>,
}

impl<'w> Definition<'w> {
    /// A window may build only on those defined before it.
    #[recursive::recursive]
    fn named(name: &ast::Ident, windows: &'w [NamedWindowDefinition]) -> Result<Self> {
        let name = ident_name(name);
        let Some(index) = windows.iter().position(|window| ident_name(&window.0) == name) else {
            bail!(UNDEFINED_OBJECT, "window \"{name}\" does not exist");
        };
        match &windows[index].1 {
            NamedWindowExpr::NamedWindow(other) => Self::named(other, &windows[..index]),
            NamedWindowExpr::WindowSpec(spec) => Self::of(spec, &windows[..index]),
        }
    }

    fn of(spec: &'w ast::WindowSpec, windows: &'w [NamedWindowDefinition]) -> Result<Self> {
        // sqlparser's frame has no place for EXCLUDE, so the parser puts it last in PARTITION BY.
        let (partition_by, exclude) = match &spec.partition_by[..] {
            [keys @ .., ast::Expr::Prefixed { prefix, value }]
                if let ("exclude", ast::Expr::Identifier(rows)) = (prefix.value.as_str(), &**value) =>
            {
                (keys, Some(rows.value.as_str()))
            }
            keys => (keys, None),
        };
        let own = Self { partition_by, order_by: &spec.order_by, frame: spec.window_frame.as_ref(), exclude };
        let Some(base_name) = &spec.window_name else { return Ok(own) };
        let base = Self::named(base_name, windows)?;
        let base_name = ident_name(base_name);
        if !own.partition_by.is_empty() {
            bail!(WINDOWING_ERROR, "cannot override PARTITION BY clause of window \"{base_name}\"");
        }
        if !own.order_by.is_empty() && !base.order_by.is_empty() {
            bail!(WINDOWING_ERROR, "cannot override ORDER BY clause of window \"{base_name}\"");
        }
        if base.frame.is_some() {
            bail!(WINDOWING_ERROR, "cannot copy window \"{base_name}\" because it has a frame clause");
        }
        let order_by = if own.order_by.is_empty() { base.order_by } else { own.order_by };
        Ok(Self { partition_by: base.partition_by, order_by, ..own })
    }
}

/// Checks a WINDOW clause, whether or not its windows are used.
pub(crate) fn check_window_definitions(windows: &[NamedWindowDefinition]) -> Result<()> {
    check_length("WINDOW", windows.len(), NAMED_WINDOWS_MAX)?;
    for (index, NamedWindowDefinition(name, _)) in windows.iter().enumerate() {
        if windows[..index].iter().any(|earlier| ident_name(&earlier.0) == ident_name(name)) {
            bail!(WINDOWING_ERROR, "window \"{}\" is already defined", ident_name(name));
        }
        Definition::named(name, windows)?;
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn window_call(
        &mut self,
        name: &str,
        function: &ast::Function,
        list: &ArgumentList,
        over: &WindowType,
        context: Context,
    ) -> Result<Typed> {
        match context.clause {
            Clause { windows: true, .. } => {}
            Clause { name: AGGREGATE_ARGUMENTS, .. } => {
                bail!(GROUPING_ERROR, "aggregate function calls cannot contain window function calls")
            }
            Clause { name, .. } => bail!(WINDOWING_ERROR, "window functions are not allowed in {name}"),
        }
        let definition = match over {
            WindowType::NamedWindow(name) => Definition::named(name, context.windows)?,
            WindowType::WindowSpec(spec) => Definition::of(spec, context.windows)?,
        };
        let inside = |name| context.with_clause(Clause { aggregates: true, ..Clause::plain(name) });
        let call = self.aggregate_call(function, list, inside("the arguments of a window function"))?;
        let context = inside("window definitions");
        let keys = self.apart_from_collation(|binder| binder.bind_all(definition.partition_by, context))?;
        let window = Window {
            partition_by: keys.into_iter().map(|key| self.settle(key)).collect::<Result<_>>()?,
            order_by: self.sort_keys(definition.order_by, context)?,
            frame: self.frame(definition, context.with_clause(Clause::plain("window frames")))?,
            ignore_nulls: list.null_treatment == Some(ast::NullTreatment::IgnoreNulls),
        };
        self.resolver.registry().window(name, call, window)
    }

    fn frame(&mut self, definition: Definition, context: Context) -> Result<Frame> {
        let Some(frame) = definition.frame else { return Ok(Frame::default()) };
        let units = match frame.units {
            ast::WindowFrameUnits::Rows => FrameUnits::Rows,
            ast::WindowFrameUnits::Range => FrameUnits::Range,
            ast::WindowFrameUnits::Groups => FrameUnits::Groups,
        };
        let exclude = match definition.exclude {
            Some("current") => Exclude::CurrentRow,
            Some("group") => Exclude::Group,
            Some("ties") => Exclude::Ties,
            _ => Exclude::NoOthers,
        };
        let mut bound = |bound: &WindowFrameBound| -> Result<FrameBound> {
            let mut offset = |offset: &ast::Expr| {
                let value = self.bind(offset, context)?;
                if value.expr.any_column_refs() {
                    bail!(INVALID_COLUMN_REFERENCE, "argument of {} must not contain variables", frame.units);
                }
                Ok::<_, drumlin_types::Error>(value)
            };
            Ok(match bound {
                WindowFrameBound::CurrentRow => FrameBound::CurrentRow,
                WindowFrameBound::Preceding(None) => FrameBound::UnboundedPreceding,
                WindowFrameBound::Following(None) => FrameBound::UnboundedFollowing,
                WindowFrameBound::Preceding(Some(distance)) => FrameBound::Preceding(offset(distance)?),
                WindowFrameBound::Following(Some(distance)) => FrameBound::Following(offset(distance)?),
            })
        };
        let start = bound(&frame.start_bound)?;
        let end = bound(frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow))?;
        Ok(Frame { units, start, end, exclude })
    }
}
