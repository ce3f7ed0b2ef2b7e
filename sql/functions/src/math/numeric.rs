//! Operators and functions on numerics.
//!
//! Where the operands' sizes prove that a result fits in 38 digits, it stays a `Decimal128` and needs no checks.

use arrow::array::ArrayRef;
use arrow::datatypes::Decimal128Type;
use datafusion::common::ScalarValue;
use drumlin_types::numeric::{Numeric, power_of_ten};
use drumlin_types::{DECIMAL_DIGITS_MAX, Result, Type, bail, error};

use crate::arithmetic::{binary, out_of_range};
use crate::{Call, Function, Registry, Typed, unpack};

/// The largest argument whose factorial a numeric holds.
const FACTORIAL_MAX: i64 = 32_177;

/// The most digits that a value has before the point, and how many it has after it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shape {
    pub whole: i32,
    pub scale: i32,
}

impl Shape {
    pub fn of(value: &Typed) -> Option<Shape> {
        if let Some(ScalarValue::BinaryView(Some(stored))) = value.constant() {
            let constant = Numeric::decode(stored);
            let whole = constant.trunc(0).to_decimal(0)?.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
            return Some(Shape { whole: whole as i32, scale: constant.scale() });
        }
        match (value.ty.as_decimal(), value.ty.integer_range()) {
            (Some((precision, scale)), _) => {
                Some(Shape { whole: i32::from(precision) - i32::from(scale), scale: scale.into() })
            }
            (_, range) => range.map(|(_, max)| Shape { whole: max.ilog10() as i32 + 1, scale: 0 }),
        }
    }

    /// The type of this shape, if it is carried as `Decimal128`.
    pub fn decimal(self) -> Option<Type> {
        let precision = u16::try_from(self.whole + self.scale).ok().filter(|digits| *digits <= DECIMAL_DIGITS_MAX)?;
        Some(Type::decimal(precision.max(1), self.scale as i16))
    }
}

/// A value as a numeric, of the smallest size that it is known to have.
pub(crate) fn narrowed(value: Typed) -> Result<Typed> {
    let value = if value.constant().is_some() { value.cast_to(&Type::NUMERIC)? } else { value };
    let ty = Shape::of(&value).and_then(Shape::decimal).unwrap_or(Type::NUMERIC);
    value.cast_to(&ty)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operation {
    fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    /// The kernel and result type for two decimals, if every result fits in one.
    fn on_decimals(self, left: Shape, right: Shape) -> Option<(Function, Type)> {
        let scale = left.scale.max(right.scale);
        let (left_factor, right_factor) =
            (power_of_ten((scale - left.scale) as u32)?, power_of_ten((scale - right.scale) as u32)?);
        let right_factor = if self == Operation::Subtract { -right_factor } else { right_factor };
        match self {
            Operation::Add | Operation::Subtract => {
                let ty = Shape { whole: left.whole.max(right.whole) + 1, scale }.decimal()?;
                let add = move |c: &Call| match (left_factor, right_factor) {
                    (1, 1) => unchecked(c, i128::wrapping_add),
                    (1, -1) => unchecked(c, i128::wrapping_sub),
                    _ => unchecked(c, |a, b| a.wrapping_mul(left_factor).wrapping_add(b.wrapping_mul(right_factor))),
                };
                Some((Function::new(self.symbol(), add), ty))
            }
            Operation::Multiply => {
                let ty = Shape { whole: left.whole + right.whole, scale: left.scale + right.scale }.decimal()?;
                Some((Function::new(self.symbol(), |c| unchecked(c, i128::wrapping_mul)), ty))
            }
            Operation::Divide | Operation::Remainder => None,
        }
    }

    fn bind(self, args: Vec<Typed>) -> Result<Typed> {
        let [left, right] = unpack(args)?.map(narrowed);
        let (left, right) = (left?, right?);
        let shape = |value: &Typed| value.ty.as_decimal().and_then(|_| Shape::of(value));
        let on_decimals = shape(&left).zip(shape(&right)).and_then(|(left, right)| self.on_decimals(left, right));
        // A result of literals is narrowed again where it is used, and meanwhile has PostgreSQL's type.
        let on_decimals = on_decimals.filter(|_| left.constant().is_none() || right.constant().is_none());
        let (function, ty) = on_decimals.unwrap_or_else(|| {
            let compute = [Numeric::add, Numeric::sub, Numeric::mul, Numeric::div, Numeric::rem][self as usize];
            (Function::new(self.symbol(), move |c| c.map2(|a: Numeric, b: Numeric| compute(&a, &b))), Type::NUMERIC)
        });
        Ok(function.call([left, right], ty))
    }
}

fn unchecked(c: &Call, operation: impl Fn(i128, i128) -> i128) -> Result<ArrayRef> {
    binary::<Decimal128Type>(c, |a, b| (operation(a, b), false))
}

pub(super) fn register(r: &mut Registry) {
    use Operation::*;

    for (names, operation) in [("+", Add), ("-", Subtract), ("*", Multiply), ("/", Divide), ("% mod", Remainder)] {
        r.rewrite(&format!("{names}(numeric, numeric) -> numeric"), move |args| operation.bind(args)).keep_decimals();
    }
    r.rewrite("+(numeric) -> numeric", |mut args| Ok(args.remove(0))).keep_decimals();
    r.rewrite("-(numeric) -> numeric", |args| change_sign("-", args, |units| -units, Numeric::neg)).keep_decimals();
    r.rewrite("abs @(numeric) -> numeric", |args| change_sign("abs", args, i128::abs, Numeric::abs)).keep_decimals();

    type Unary = fn(&Numeric) -> Result<Numeric>;
    let unary: [(&str, Unary); 6] = [
        ("sqrt", Numeric::sqrt),
        ("exp", Numeric::exp),
        ("ln", Numeric::ln),
        ("log log10", |value| value.log(&10.into())),
        ("trim_scale", |value| Ok(value.trim_scale())),
        ("sign", |value| Ok(if value.is_nan() { Numeric::NAN } else { value.signum().into() })),
    ];
    for (names, compute) in unary {
        r.function(&format!("{names}(numeric) -> numeric"), move |c| {
            c.map1(|value: Numeric| c.check_cancelled().and_then(|()| compute(&value)))
        })
        .keep_decimals();
    }
    type Binary = fn(&Numeric, &Numeric) -> Result<Numeric>;
    let of_two: [(&str, Binary); 3] =
        [("^ power pow", Numeric::pow), ("log", |base, value| value.log(base)), ("div", Numeric::div_trunc)];
    for (names, compute) in of_two {
        r.function(&format!("{names}(numeric, numeric) -> numeric"), move |c| {
            c.map2(|a: Numeric, b: Numeric| c.check_cancelled().and_then(|()| compute(&a, &b)))
        })
        .keep_decimals();
    }
    r.function("scale(numeric) -> int4", |c| c.map1(|value: Numeric| value.is_finite().then(|| value.scale())))
        .keep_decimals();
    r.function("min_scale(numeric) -> int4", |c| {
        c.map1(|value: Numeric| value.is_finite().then(|| value.trim_scale().scale()))
    });
    r.function("factorial(int8) -> numeric", |c| {
        c.map1(|number: i64| c.check_cancelled().and_then(|()| factorial(number)))
    });
    r.function("width_bucket(numeric, numeric, numeric, int4) -> int4", |c| c.map4(width_bucket)).keep_decimals();
    type Divisors = fn(&Call, &Numeric, &Numeric) -> Result<Numeric>;
    for (name, compute) in [("gcd", gcd as Divisors), ("lcm", lcm)] {
        r.function(&format!("{name}(numeric, numeric) -> numeric"), move |c| {
            c.map2(|a: Numeric, b: Numeric| compute(c, &a, &b))
        });
        r.function(&format!("{name}(int4, int4) -> int4"), move |c| {
            c.map2(|a: i32, b: i32| to_integer::<i32>(&compute(c, &a.into(), &b.into())?, &Type::Integer))
        });
        r.function(&format!("{name}(int8, int8) -> int8"), move |c| {
            c.map2(|a: i64, b: i64| to_integer::<i64>(&compute(c, &a.into(), &b.into())?, &Type::BigInt))
        });
    }
}

fn change_sign(
    name: &str,
    args: Vec<Typed>,
    on_units: fn(i128) -> i128,
    on_numeric: fn(&Numeric) -> Numeric,
) -> Result<Typed> {
    let [value] = unpack(args)?;
    Ok(match value.ty.clone() {
        ty if ty.as_decimal().is_some() => Function::new(name, move |c| c.map1(on_units)).call([value], ty),
        _ => Function::new(name, move |c| c.map1(|value: Numeric| on_numeric(&value))).call([value], Type::NUMERIC),
    })
}

pub(super) fn to_integer<T: TryFrom<i128>>(value: &Numeric, ty: &Type) -> Result<T> {
    value.to_decimal(0).and_then(|value| value.try_into().ok()).ok_or_else(|| out_of_range(ty))
}

fn gcd(c: &Call, first: &Numeric, second: &Numeric) -> Result<Numeric> {
    if !first.is_finite() || !second.is_finite() {
        return Ok(Numeric::NAN);
    }
    let (mut larger, mut smaller) = (first.abs(), second.abs());
    while !smaller.is_zero() {
        c.check_cancelled()?;
        (larger, smaller) = (smaller.clone(), larger.rem(&smaller)?);
    }
    Ok(larger.round(first.scale().max(second.scale())))
}

fn lcm(c: &Call, first: &Numeric, second: &Numeric) -> Result<Numeric> {
    let divisor = gcd(c, first, second)?;
    if divisor.is_zero() {
        Ok(divisor)
    } else {
        Ok(first.div_trunc(&divisor)?.mul(second)?.abs().round(divisor.scale()))
    }
}

fn factorial(number: i64) -> Result<Numeric> {
    match number {
        ..0 => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined"),
        0..=FACTORIAL_MAX => product(1, number.max(1)),
        _ => bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format"),
    }
}

/// Multiplies halves, so that few of the products are large.
fn product(first: i64, last: i64) -> Result<Numeric> {
    let middle = first.midpoint(last);
    if first == last { Ok(first.into()) } else { product(first, middle)?.mul(&product(middle + 1, last)?) }
}

/// The checks that `width_bucket` makes for floats and numerics alike.
pub(super) fn check_buckets(count: i32, has_nan: bool, are_bounds_finite: bool, are_bounds_equal: bool) -> Result<()> {
    let fault = match () {
        _ if count <= 0 => "count must be greater than zero",
        _ if has_nan => "operand, lower bound, and upper bound cannot be NaN",
        _ if !are_bounds_finite => "lower and upper bounds must be finite",
        _ if are_bounds_equal => "lower bound cannot equal upper bound",
        _ => return Ok(()),
    };
    Err(error!(INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION, "{fault}"))
}

fn width_bucket(value: Numeric, start: Numeric, end: Numeric, count: i32) -> Result<i32> {
    check_buckets(
        count,
        value.is_nan() || start.is_nan() || end.is_nan(),
        start.is_finite() && end.is_finite(),
        start == end,
    )?;
    let (distance, width) = (value.sub(&start)?, end.sub(&start)?);
    if distance.signum() * width.signum() < 0 {
        return Ok(0);
    }
    let whole_buckets = distance.mul(&count.into())?.div_trunc(&width)?.min(count.into());
    to_integer(&whole_buckets.add(&1.into())?, &Type::Integer)
}
