//! Variance, correlation and regression.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::EmitTo;
use drumlin_types::numeric::{Numeric, NumericBuilder, NumericColumn};
use drumlin_types::{Result, Type, bail};

use super::reduce::build;
use super::standard::sum;
use super::state::Accumulate;
use super::{Aggregation, State};
use crate::{Function, Registry, Typed, operator};

type Formula = fn(&Moments) -> Option<f64>;

pub(super) fn register(r: &mut Registry) {
    let spreads: [(&str, &str, bool, bool, Formula); 4] = [
        ("var_pop", "varPop", false, false, |m| Some(m.xx / m.n)),
        ("var_samp variance", "varSamp", true, false, |m| (m.n > 1.0).then(|| m.xx / (m.n - 1.0))),
        ("stddev_pop", "stddevPop", false, true, |m| Some((m.xx / m.n).sqrt())),
        ("stddev_samp stddev", "stddevSamp", true, true, |m| (m.n > 1.0).then(|| (m.xx / (m.n - 1.0)).sqrt())),
    ];
    for (names, clickhouse_name, is_sample, is_root, formula) in spreads {
        r.declare_aggregate(
            &format!("{names} {clickhouse_name} {clickhouse_name}Stable(float8) -> float8"),
            move |a| a.run(moments(clickhouse_name, formula), vec![a.arg(0), a.arg(0)]),
        );
        for ty in ["int2", "int4", "int8", "numeric"] {
            let build = move |a: &Aggregation| exact_spread(a, clickhouse_name, is_sample, is_root);
            r.declare_aggregate(&format!("{names}({ty}) -> numeric"), build).keep_decimals();
        }
    }

    let regressions: [(&str, Formula); 11] = [
        ("corr", |m| (m.xx != 0.0 && m.yy != 0.0).then(|| m.xy / (m.xx * m.yy).sqrt())),
        ("covar_pop covarPop", |m| Some(m.xy / m.n)),
        ("covar_samp covarSamp", |m| (m.n > 1.0).then(|| m.xy / (m.n - 1.0))),
        ("regr_avgx", |m| Some(m.x / m.n)),
        ("regr_avgy", |m| Some(m.y / m.n)),
        ("regr_sxx", |m| Some(m.xx)),
        ("regr_syy", |m| Some(m.yy)),
        ("regr_sxy", |m| Some(m.xy)),
        ("regr_slope", |m| (m.xx != 0.0).then(|| m.xy / m.xx)),
        ("regr_intercept", |m| (m.xx != 0.0).then(|| (m.y - m.x * m.xy / m.xx) / m.n)),
        ("regr_r2", |m| (m.xx != 0.0).then(|| if m.yy == 0.0 { 1.0 } else { m.xy * m.xy / (m.xx * m.yy) })),
    ];
    for (names, formula) in regressions {
        let name = names.split(' ').next().unwrap_or(names);
        r.declare_aggregate(&format!("{names}(y float8, x float8) -> float8"), move |a| {
            a.run(moments(name, formula), vec![a.arg(1), a.arg(0)])
        });
    }
    r.declare_aggregate("simpleLinearRegression(x float8, y float8) -> anytuple", move |a| {
        let run = |name: &str| {
            regressions
                .iter()
                .filter(|it| it.0 == name)
                .map(|it| a.run(moments(name, it.1), a.args.clone()))
                .collect::<Vec<_>>()
        };
        let line = crate::row(["regr_slope", "regr_intercept"].into_iter().flat_map(run).collect::<Result<_>>()?)?;
        Ok(line.relabel(Type::record(["k", "b"].map(|name| (name.to_owned(), Type::Double)))))
    });
    for (name, order, lost) in [("skewPop", 3, 0.0), ("skewSamp", 3, 1.0), ("kurtPop", 4, 0.0), ("kurtSamp", 4, 1.0)] {
        r.declare_aggregate(&format!("{name}(float8) -> float8"), move |a| {
            let function =
                Function::new(name, move |c| c.map1(|values: Vec<f64>| standard_moment(&values, order, lost)));
            Ok(function.call([super::ordered_set::known_values(a, a.arg(0))?], Type::Double))
        });
    }
    r.declare_aggregate("regr_count(y float8, x float8) -> int8", |a| a.count());
}

/// A central moment in units of the standard deviation, which has `lost` degrees of freedom fewer than there are values.
fn standard_moment(values: &[f64], order: i32, lost: f64) -> f64 {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let deviations = |power: i32| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>();
    deviations(order) / count / (deviations(2) / (count - lost)).sqrt().powi(order)
}

/// The variance of exact numbers, as `(n * sum(x * x) - sum(x) ^ 2) / n ^ 2`, which loses nothing in numerics.
fn exact_spread(a: &Aggregation, name: &str, is_sample: bool, is_root: bool) -> Result<Typed> {
    let value = a.arg(0);
    let factor = match value.ty.base() {
        Type::SmallInt | Type::Integer => value.clone().cast_to(&Type::BigInt)?,
        Type::BigInt => value.clone().cast_to(&Type::decimal(19, 0))?,
        _ => value.clone(),
    };
    let sums = [a.count()?, sum(a, value)?, sum(a, operator("*", [factor.clone(), factor])?)?];
    let sums = sums.into_iter().map(|sum| sum.cast_to(&Type::NUMERIC)).collect::<Result<Vec<_>>>()?;
    let spread = move |count: Numeric, total: Numeric, squares: Numeric| -> Result<Option<Numeric>> {
        let degrees = if is_sample { count.sub(&Numeric::from(1i64))? } else { count.clone() };
        if degrees.is_zero() {
            return Ok(None);
        }
        let (dividend, divisor) = (count.mul(&squares)?.sub(&total.mul(&total)?)?, count.mul(&degrees)?);
        if dividend.is_zero() {
            return Ok(Some(Numeric::zero()));
        }
        let variance = dividend.div(&divisor)?;
        Ok(Some(if is_root && variance.is_finite() { variance.sqrt()?.round(variance.scale()) } else { variance }))
    };
    let finish = Function::new(name, move |c| {
        let column = |index| NumericColumn::new(&c.array(index)?);
        let (counts, totals, squares) = (column(0)?, column(1)?, column(2)?);
        let spreads = counts.iter().zip(totals.iter()).zip(squares.iter()).map(|sums| match sums {
            ((Some(count), Some(total)), Some(squares)) => spread(count, total, squares),
            _ => Ok(None),
        });
        NumericBuilder::collect(None, spreads.collect::<Result<Vec<_>>>()?.into_iter())
    });
    Ok(finish.call(sums, Type::NUMERIC))
}

/// A count, the sums of two variables, and the sums of the products of their deviations from their means.
#[derive(Clone, Copy, Default)]
struct Moments {
    n: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    /// Youngs and Cramer's update, which unlike a sum of squares does not cancel.
    fn add(&mut self, x: f64, y: f64) -> Result<()> {
        let (before, addends) = (self.n, [(self.x, x), (self.y, y)]);
        (self.n, self.x, self.y) = (before + 1.0, self.x + x, self.y + y);
        // An infinite value makes its deviation NaN, even in the first row.
        let (dx, dy) = (x * self.n - self.x, y * self.n - self.y);
        let divisor = (self.n * before).max(1.0);
        self.xx += dx * dx / divisor;
        self.yy += dy * dy / divisor;
        self.xy += dx * dy / divisor;
        self.check_overflow(addends)
    }

    fn merge(&mut self, other: Moments) -> Result<()> {
        let addends = [(self.x, other.x), (self.y, other.y)];
        if self.n > 0.0 && other.n > 0.0 {
            let (dx, dy) = (self.x / self.n - other.x / other.n, self.y / self.n - other.y / other.n);
            let weight = self.n * other.n / (self.n + other.n);
            (self.xx, self.yy) = (self.xx + weight * dx * dx, self.yy + weight * dy * dy);
            self.xy += weight * dx * dy;
        }
        (self.n, self.x, self.y) = (self.n + other.n, self.x + other.x, self.y + other.y);
        (self.xx, self.yy, self.xy) = (self.xx + other.xx, self.yy + other.yy, self.xy + other.xy);
        self.check_overflow(addends)
    }

    /// `addends` are what the sums of x and y were just made of. Only an infinite one excuses an infinite result.
    #[inline]
    fn check_overflow(&self, addends: [(f64, f64); 2]) -> Result<()> {
        let overflows = |sum: f64, squares: f64, (a, b): (f64, f64)| {
            (sum.is_infinite() || squares.is_infinite()) && a.is_finite() && b.is_finite()
        };
        if overflows(self.x, self.xx, addends[0]) || overflows(self.y, self.yy, addends[1]) {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow");
        }
        Ok(())
    }
}

fn moments(name: &str, formula: Formula) -> State {
    State::new(name, Type::Double, move |_| Ok(Box::new(GroupMoments { groups: Vec::new(), formula })))
}

struct GroupMoments {
    groups: Vec<Moments>,
    formula: Formula,
}

impl Accumulate for GroupMoments {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize(group_count, Moments::default());
        let [x, y] = [0, 1].map(|index| inputs[index].as_primitive::<Float64Type>());
        for (row, &group) in groups.iter().enumerate().filter(|(row, _)| x.is_valid(*row) && y.is_valid(*row)) {
            self.groups[group].add(x.value(row), y.value(row))?;
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize(group_count, Moments::default());
        let columns: [_; 6] = std::array::from_fn(|index| states[index].as_primitive::<Float64Type>());
        for (row, &group) in groups.iter().enumerate() {
            let [n, x, y, xx, yy, xy] = columns.map(|column| column.value(row));
            self.groups[group].merge(Moments { n, x, y, xx, yy, xy })?;
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit.take_needed(&mut self.groups);
        let column = |index: usize| groups.iter().map(move |m| [m.n, m.x, m.y, m.xx, m.yy, m.xy][index]);
        (0..6).map(|index| build(column(index), &DataType::Float64)).collect()
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = emit.take_needed(&mut self.groups);
        build(groups.iter().map(|m| (m.n > 0.0).then(|| (self.formula)(m)).flatten()), &DataType::Float64)
    }

    fn memory_bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Moments>()
    }
}
