//! ClickHouse's aggregates over the events of one visitor: funnels and retention.

use drumlin_types::{CastContext, Result, Type, bail};

use crate::conditional::or_zero;
use crate::{Function, Registry, Typed, cast, scalar};

/// The most conditions, as in ClickHouse.
const STEPS_MAX: usize = 32;

pub(super) fn register(r: &mut Registry) {
    r.declare_aggregate("windowFunnel(any, variadic any) -> UInt8", |a| {
        let [window] = &a.parameters[..] else {
            bail!(FEATURE_NOT_SUPPORTED, "windowFunnel takes the length of its window as its only parameter");
        };
        let time = scalar("toInt64", [a.arg(0)])?;
        let mut args = a.where_known(&time).collect(vec![time, steps(&a.args[1..])?])?;
        args.push(cast(window.clone(), &Type::BigInt, CastContext::Assignment)?);
        or_zero(Function::new("windowFunnel", |c| c.map3(funnel)).call(args, Type::UInt8))
    });
    r.declare_aggregate("retention(variadic any) -> int2[]", |a| {
        let count = a.args.len();
        let seen = or_zero(a.run(super::standard::bit_or::<i64>(Type::BigInt), vec![steps(&a.args)?])?)?;
        let function = Function::new(&format!("retention{count}"), move |c| {
            c.map1(|seen: i64| (0..count).map(|step| (seen & seen >> step & 1) as i16).collect::<Vec<_>>())
        });
        Ok(function.call([seen], Type::array(Type::UInt8)))
    });
}

/// A bit for each condition that holds.
fn steps(conditions: &[Typed]) -> Result<Typed> {
    if conditions.len() > STEPS_MAX {
        bail!(TOO_MANY_ARGUMENTS, "there may be at most {STEPS_MAX} conditions");
    }
    let conditions = conditions.iter().map(|it| Ok(Typed::new(it.clone().into_condition()?.is_true(), Type::Bool)));
    let function = Function::new("steps", |c| {
        let conditions = c.columns::<bool>(0)?;
        c.map_rows(|row| conditions.iter().rev().fold(0, |bits, condition| bits << 1 | i64::from(condition.get(row))))
    });
    Ok(function.call(conditions.collect::<Result<Vec<_>>>()?, Type::BigInt))
}

/// The most steps that were taken in order, within the window that opens at the first.
fn funnel(times: Vec<i64>, steps: Vec<i64>, window: i64) -> i16 {
    let mut events: Vec<(i64, usize)> = times
        .into_iter()
        .zip(steps)
        .flat_map(|(time, bits)| (0..STEPS_MAX).filter(move |step| bits >> step & 1 == 1).map(move |step| (time, step)))
        .collect();
    events.sort_unstable();
    // For each step, when the latest chain that reached it began.
    let mut starts = [None; STEPS_MAX];
    for (time, step) in events {
        let start = if step == 0 { Some(time) } else { starts[step - 1] };
        starts[step] = start.filter(|start: &i64| time <= start.saturating_add(window)).or(starts[step]);
    }
    starts.iter().flatten().count() as i16
}
