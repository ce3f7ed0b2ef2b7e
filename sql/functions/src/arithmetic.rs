//! Checked arithmetic on integers and floats, and the bit operators.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, UInt64Type};
use drumlin_types::{Error, Result, Type, error};
use num_traits::ops::overflowing::{OverflowingAdd, OverflowingMul, OverflowingSub};
use num_traits::{Float, PrimInt, Signed, WrappingShl, WrappingShr};

use crate::row::wrong_form;
use crate::{Call, Function, Hint, Input, Output, Registry, Typed, operator, scalar, unpack};

pub(crate) fn register(r: &mut Registry) {
    register_signed::<Int16Type>(r, "int2");
    register_signed::<Int32Type>(r, "int4");
    register_signed::<Int64Type>(r, "int8");
    register_float::<Float32Type>(r, "float4");
    register_float::<Float64Type>(r, "float8");
    register_bits::<UInt64Type>(r, "UInt64");
    for symbol in ["+", "-", "*", "/"] {
        for operands in ["float4, float8", "float8, float4"] {
            r.rewrite(&format!("{symbol}({operands}) -> float8"), move |args| {
                operator(symbol, args.into_iter().map(|arg| arg.cast_to(&Type::Double)).collect::<Result<Vec<_>>>()?)
            });
        }
    }
    register_unsigned(r);
    register_clickhouse(r);
}

pub(crate) fn out_of_range(ty: &Type) -> Error {
    match ty {
        Type::Real | Type::Double => error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow"),
        Type::UInt64 => error!(NUMERIC_VALUE_OUT_OF_RANGE, "UInt64 out of range"),
        _ => error!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", ty.name()),
    }
}

fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

/// Runs an operation that also says whether it failed. The loop ignores NULLs and never leaves early, so that it
/// vectorizes; only after a failure are the rows examined, since the failing ones may all be NULL.
pub(crate) fn binary<T: ArrowPrimitiveType>(
    c: &Call,
    operation: impl Fn(T::Native, T::Native) -> (T::Native, bool),
) -> Result<ArrayRef> {
    let [left, right] = [&c.args[0], &c.args[1]];
    let values = |array: &ArrayRef| match array.as_primitive_opt::<T>() {
        Some(array) => Ok(array.values().clone()),
        None => Err(wrong_form(array.data_type())),
    };
    let (a, b, nulls) = (values(&left.array)?, values(&right.array)?, c.nulls());
    let mut any_failed = false;
    let mut run = |a, b| {
        let (result, failed) = operation(a, b);
        any_failed |= failed;
        result
    };
    let results: Vec<T::Native> = match (left.is_constant, right.is_constant) {
        (false, true) => a.iter().map(|a| run(*a, b[0])).collect(),
        (true, false) => b.iter().map(|b| run(a[0], *b)).collect(),
        _ => a.iter().zip(b.iter()).map(|(a, b)| run(*a, *b)).collect(),
    };
    if any_failed {
        for row in (0..c.rows()).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))) {
            let (a, b, zero) = (a[left.index(row)], b[right.index(row)], T::Native::default());
            match operation(a, b) {
                (_, false) => {}
                _ if b == zero => return Err(division_by_zero()),
                (result, _) if result == zero && c.result_type().is_float() => {
                    return Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow"));
                }
                _ => return Err(out_of_range(c.result_type())),
            }
        }
    }
    Ok(Arc::new(PrimitiveArray::<T>::new(results.into(), nulls).with_data_type(c.result_type().arrow())))
}

fn quotient<N: PrimInt>(a: N, b: N) -> (N, bool) {
    a.checked_div(&b).map_or((a, true), |quotient| (quotient, false))
}

/// The least integer divided by -1 overflows, but leaves no remainder.
fn remainder<N: PrimInt>(a: N, b: N) -> (N, bool) {
    (a.checked_div(&b).map_or(N::zero(), |quotient| a - quotient * b), b.is_zero())
}

fn register_signed<T: ArrowPrimitiveType>(r: &mut Registry, ty: &str)
where
    T::Native: PrimInt + Signed + OverflowingAdd + OverflowingSub + OverflowingMul + WrappingShl + WrappingShr,
    T::Native: Output + for<'a> Input<'a>,
{
    let binary_named = |names: &str| format!("{names}({ty}, {ty}) -> {ty}");
    r.function(&binary_named("+"), |c| binary::<T>(c, |a, b| a.overflowing_add(&b))).monotonic();
    r.function(&binary_named("-"), |c| binary::<T>(c, |a, b| a.overflowing_sub(&b)))
        .hint(Hint::MonotonicWithPositiveOperand);
    r.function(&binary_named("*"), |c| binary::<T>(c, |a, b| a.overflowing_mul(&b)))
        .hint(Hint::MonotonicWithPositiveOperand);
    r.function(&binary_named("/"), |c| binary::<T>(c, quotient)).hint(Hint::MonotonicWithPositiveOperand);
    r.function(&binary_named("% mod"), |c| binary::<T>(c, remainder));

    fn negate<N: PrimInt>(value: N, c: &Call) -> Result<N> {
        N::zero().checked_sub(&value).ok_or_else(|| out_of_range(c.result_type()))
    }
    r.rewrite(&format!("+({ty}) -> {ty}"), |mut args| Ok(args.remove(0)));
    r.function(&format!("-({ty}) -> {ty}"), |c| c.map1(|value: T::Native| negate(value, c)));
    r.function(&format!("abs @({ty}) -> {ty}"), |c| {
        c.map1(|value: T::Native| if value.is_negative() { negate(value, c) } else { Ok(value) })
    });
    register_bits::<T>(r, ty);
}

fn register_bits<T: ArrowPrimitiveType>(r: &mut Registry, ty: &str)
where
    T::Native: PrimInt + WrappingShl + WrappingShr + Output + for<'a> Input<'a>,
{
    r.function(&format!("& bitAnd({ty}, {ty}) -> {ty}"), |c| binary::<T>(c, |a, b| (a & b, false)));
    r.function(&format!("| bitOr({ty}, {ty}) -> {ty}"), |c| binary::<T>(c, |a, b| (a | b, false)));
    r.function(&format!("# bitXor({ty}, {ty}) -> {ty}"), |c| binary::<T>(c, |a, b| (a ^ b, false)));
    r.function(&format!("~ bitNot({ty}) -> {ty}"), |c| c.map1(|value: T::Native| !value));
    // PostgreSQL shifts a smallint as an integer, so a shift by 16 to 31 empties it.
    let is_emptied = |bits: i32| size_of::<T::Native>() == 2 && bits & 16 != 0;
    r.function(&format!("<< bitShiftLeft({ty}, int4) -> {ty}"), move |c| {
        c.map2(|value: T::Native, bits: i32| match is_emptied(bits) {
            true => T::Native::default(),
            false => value.wrapping_shl(bits as u32),
        })
    });
    r.function(&format!(">> bitShiftRight({ty}, int4) -> {ty}"), move |c| {
        c.map2(|value: T::Native, bits: i32| value.wrapping_shr(if is_emptied(bits) { 15 } else { bits as u32 }))
    });
}

fn register_float<T: ArrowPrimitiveType>(r: &mut Registry, ty: &str)
where
    T::Native: Float + Output + for<'a> Input<'a>,
{
    fn check<N: Float>(result: N, a: N, b: N, has_underflowed: bool) -> (N, bool) {
        (result, (result.is_infinite() & a.is_finite() & b.is_finite()) | has_underflowed)
    }
    fn multiply<N: Float>(a: N, b: N) -> (N, bool) {
        check(a * b, a, b, (a * b).is_zero() & !a.is_zero() & !b.is_zero())
    }
    fn divide<N: Float>(a: N, b: N) -> (N, bool) {
        check(a / b, a, b, (b.is_zero() & !a.is_nan()) | ((a / b).is_zero() & !a.is_zero() & b.is_finite()))
    }
    let binary_named = |names: &str| format!("{names}({ty}, {ty}) -> {ty}");
    r.function(&binary_named("+"), |c| binary::<T>(c, |a, b| check(a + b, a, b, false)));
    r.function(&binary_named("-"), |c| binary::<T>(c, |a, b| check(a - b, a, b, false)));
    r.function(&binary_named("*"), |c| binary::<T>(c, multiply));
    r.function(&binary_named("/"), |c| binary::<T>(c, divide));
    r.rewrite(&format!("+({ty}) -> {ty}"), |mut args| Ok(args.remove(0)));
    r.function(&format!("-({ty}) -> {ty}"), |c| c.map1(|value: T::Native| -value));
    r.function(&format!("abs @({ty}) -> {ty}"), |c| c.map1(|value: T::Native| value.abs()));
}

/// A `bigint` or a `UInt64`.
pub(crate) struct Wide(pub i128);

impl<'a> Input<'a> for Wide {
    type Values = std::result::Result<&'a [i64], &'a [u64]>;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        <i64 as Input>::values(array).map(Ok).or_else(|| <u64 as Input>::values(array).map(Err))
    }

    fn get(values: Self::Values, row: usize) -> Self {
        Wide(values.map_or_else(|unsigned| unsigned[row].into(), |signed| signed[row].into()))
    }
}

/// An operand as a `UInt64`, if it is known not to be negative.
fn as_unsigned(operand: &Typed) -> Option<Typed> {
    let is_unsigned = operand.ty.integer_range().is_some_and(|(low, _)| low == 0);
    (is_unsigned || operand.constant_integer().is_some_and(|value| value >= 0))
        .then(|| operand.clone().cast_to(&Type::UInt64).ok())?
}

/// As in ClickHouse, a result is a `UInt64` where it cannot be negative and a `bigint` elsewhere, but it never wraps.
fn register_unsigned(r: &mut Registry) {
    type Kernel = fn(&Call) -> Result<ArrayRef>;
    type Exact = fn(i128, i128) -> Option<i128>;
    let operations: [(&str, Option<Kernel>, Exact); 8] = [
        ("+", Some(|c| binary::<UInt64Type>(c, u64::overflowing_add)), i128::checked_add),
        ("-", None, i128::checked_sub),
        ("*", Some(|c| binary::<UInt64Type>(c, u64::overflowing_mul)), i128::checked_mul),
        ("/", Some(|c| binary::<UInt64Type>(c, quotient)), i128::checked_div),
        ("% mod", Some(|c| binary::<UInt64Type>(c, remainder)), i128::checked_rem),
        ("& bitAnd", Some(|c| binary::<UInt64Type>(c, |a, b| (a & b, false))), |a, b| Some(a & b)),
        ("| bitOr", Some(|c| binary::<UInt64Type>(c, |a, b| (a | b, false))), |a, b| Some(a | b)),
        ("# bitXor", Some(|c| binary::<UInt64Type>(c, |a, b| (a ^ b, false))), |a, b| Some(a ^ b)),
    ];
    for (names, unsigned, exact) in operations {
        let symbol = &names[..1];
        let signed = Function::new(symbol, move |c| {
            c.map2(|Wide(a), Wide(b)| match exact(a, b) {
                None if b == 0 => Err(division_by_zero()),
                result => result.and_then(|it| i64::try_from(it).ok()).ok_or_else(|| out_of_range(&Type::BigInt)),
            })
        });
        let unsigned = unsigned.map(|kernel| Function::new(symbol, kernel));
        let bind = move |args: Vec<Typed>| match (&unsigned, as_unsigned(&args[0]), as_unsigned(&args[1])) {
            (Some(unsigned), Some(left), Some(right)) => Ok(unsigned.call([left, right], Type::UInt64)),
            _ => Ok(signed.call(args, Type::BigInt)),
        };
        let both_unsigned = (!names.contains("bit")).then_some("UInt64, UInt64");
        for operands in ["UInt64, int8", "int8, UInt64"].into_iter().chain(both_unsigned) {
            r.rewrite(&format!("{names}({operands}) -> UInt64"), bind.clone());
        }
    }
    r.rewrite("-(UInt64) -> int8", |mut args| operator("-", [Typed::int8(0), args.remove(0)]));
    r.rewrite("abs(UInt64) -> UInt64", |mut args| Ok(args.remove(0)));
}

fn register_clickhouse(r: &mut Registry) {
    for (name, symbol) in [("plus", "+"), ("minus", "-"), ("multiply", "*")] {
        r.rewrite(&format!("{name}(any, any) -> any"), move |args| operator(symbol, args));
    }
    // These products often outgrow the type that carries their factors.
    for (ty, product) in [("UInt8", Type::Integer), ("UInt16", Type::BigInt), ("UInt32", Type::UInt64)] {
        r.rewrite(&format!("*({ty}, {ty}) -> {}", product.clickhouse_name()), move |args| {
            operator("*", args.into_iter().map(|arg| arg.cast_to(&product)).collect::<Result<Vec<_>>>()?)
        });
    }
    r.rewrite("negate(any) -> any", |args| operator("-", args));
    r.function("divide(float8, float8) -> float8", |c| c.map2(|a: f64, b: f64| a / b));
    r.rewrite("intDiv(any, any) -> any", integer_quotient);
    r.rewrite("modulo(any, any) -> any", modulo);
    r.rewrite("intDivOrZero(any, any) -> any", |args| or_zero(args, integer_quotient));
    r.rewrite("moduloOrZero(any, any) -> any", |args| or_zero(args, modulo));
    r.rewrite("positiveModulo pmod(any, any) -> any", |args| {
        let [dividend, divisor] = unpack(args)?;
        let size = scalar("abs", [divisor])?;
        modulo(vec![operator("+", [modulo(vec![dividend, size.clone()])?, size.clone()])?, size])
    });
    r.rewrite("bitCount(any) -> UInt8", |mut args| {
        let value = args.remove(0);
        let (low, high) = value
            .ty
            .integer_range()
            .ok_or_else(|| crate::resolve::undefined("bitCount", std::slice::from_ref(&value.ty)))?;
        let count = Function::new(&format!("bitCount{}", (high - low).count_ones()), move |c| {
            c.map1(|Wide(value)| (value & (high - low)).count_ones() as i16)
        });
        Ok(count.call([widen(value)?], Type::UInt8))
    });
    for ty in ["int8", "UInt64"] {
        r.function(&format!("bitTest({ty}, int8) -> bool"), |c| {
            c.map2(|Wide(value), bit: i64| (0..64).contains(&bit) && value >> bit & 1 == 1)
        });
    }
}

/// An integer in a form that reads as [`Wide`].
pub(crate) fn widen(integer: Typed) -> Result<Typed> {
    if integer.ty == Type::UInt64 { Ok(integer) } else { integer.cast_to(&Type::BigInt) }
}

fn integer_quotient(args: Vec<Typed>) -> Result<Typed> {
    let quotient = operator("/", args)?;
    if quotient.ty.is_integer() { Ok(quotient) } else { scalar("toInt64", [quotient]) }
}

fn modulo(args: Vec<Typed>) -> Result<Typed> {
    if !args.iter().any(|arg| arg.ty.is_float()) {
        return operator("%", args);
    }
    let args = args.into_iter().map(|arg| arg.cast_to(&Type::Double)).collect::<Result<Vec<_>>>()?;
    Ok(Function::new("modulo", |c| c.map2(|a: f64, b: f64| a % b)).call(args, Type::Double))
}

fn or_zero(args: Vec<Typed>, divide: fn(Vec<Typed>) -> Result<Typed>) -> Result<Typed> {
    let [dividend, divisor] = unpack(args)?;
    let is_zero = operator("=", [divisor.clone(), Typed::int4(0)])?;
    let result = divide(vec![dividend, divisor])?;
    scalar("if", [is_zero, Typed::zero_of(result.ty.clone())?, result])
}
