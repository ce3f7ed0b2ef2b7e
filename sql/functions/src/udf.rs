//! The one DataFusion scalar function that runs every kernel.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use drumlin_text::TextQuery;
use drumlin_types::{Result, Type, Zone, bail};
use itertools::Itertools;

use crate::call::{Argument, Cache};
use crate::repeats::{self, Repeats, is_view};
use crate::row::wrong_form;
use crate::{Call, QueryContext, SessionHooks, Typed};

/// What the scan may assume about a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// It does not decrease as its one argument that is not constant grows.
    Monotonic,
    /// It is `Monotonic` if its second argument is a positive integer constant.
    MonotonicWithPositiveOperand,
    /// It is `Monotonic` if its time zone never changes its offset.
    MonotonicInFixedZone(ZoneSource),
    /// It is `Monotonic`, except among arguments that lie near a change of its zone's offset.
    MonotonicInLocalTime(ZoneSource),
    /// It counts the characters of its text argument.
    CharLength,
    /// It counts the bytes of its text argument.
    ByteLength,
    /// It is [`drumlin_types::canonical_key`] of its argument.
    CanonicalKey,
}

/// Which time zone a function works in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZoneSource {
    Connection,
    Declared(Zone),
    /// The one that its first argument names.
    FirstArgument,
}

/// Makes the query that a text predicate applies to its first argument, given the others.
pub(crate) type TextQueryMaker = fn(&[ScalarValue]) -> Result<Option<TextQuery>>;

/// Gives a better expression for a call, once parameters have become literals.
pub(crate) type Simplify = dyn Fn(&[Typed]) -> Option<Typed> + Send + Sync;

type Kernel = dyn Fn(&Call) -> Result<ArrayRef> + Send + Sync;

/// A kernel and its properties. Two calls are equal if their names, types and arguments are, so whatever else the kernel
/// captures must show in the name.
#[derive(Clone)]
pub struct Function {
    pub(crate) name: Arc<str>,
    kernel: Arc<Kernel>,
    pub(crate) volatility: Volatility,
    pub(crate) is_strict: bool,
    /// Whether a call on literals becomes one at once. Otherwise the planner folds it.
    pub(crate) folds: bool,
    pub(crate) hint: Option<Hint>,
    pub(crate) text_query: Option<TextQueryMaker>,
    pub(crate) simplify: Option<Arc<Simplify>>,
}

impl Function {
    /// An immutable function that gives NULL for any NULL argument.
    pub fn new(name: &str, kernel: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static) -> Function {
        Function {
            name: name.into(),
            kernel: Arc::new(kernel),
            volatility: Volatility::Immutable,
            is_strict: true,
            folds: true,
            hint: None,
            text_query: None,
            simplify: None,
        }
    }

    /// The kernel reads the [`QueryContext`].
    pub fn stable(self) -> Function {
        Function { volatility: Volatility::Stable, ..self }
    }

    pub fn volatile(self) -> Function {
        Function { volatility: Volatility::Volatile, ..self }
    }

    pub fn called_on_null(self) -> Function {
        Function { is_strict: false, ..self }
    }

    pub fn hint(self, hint: Hint) -> Function {
        Function { hint: Some(hint), ..self }
    }

    pub fn monotonic(self) -> Function {
        self.hint(Hint::Monotonic)
    }

    /// A call that returns `ty`. An immutable call on literals becomes a literal, unless it fails: the error then waits
    /// until the call is evaluated, which it may never be.
    pub fn call(&self, args: impl Into<Vec<Typed>>, ty: Type) -> Typed {
        let (exprs, arg_types): (Vec<Expr>, Vec<Type>) = args.into().into_iter().map(|arg| (arg.expr, arg.ty)).unzip();
        let site = CallSite {
            signature: Signature::user_defined(self.volatility),
            function: self.clone(),
            arg_types,
            result_type: ty.clone(),
            cache: Cache::default(),
        };
        match site.fold(&exprs) {
            Some(value) => Typed::literal(value, ty),
            None => Typed::new(Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(site.into()), exprs)), ty),
        }
    }
}

impl Typed {
    /// The arguments, if this is a call of the function with that name.
    pub(crate) fn arguments_of<const N: usize>(&self, name: &str) -> Option<[Typed; N]> {
        let Expr::ScalarFunction(call) = &self.expr else { return None };
        let site = CallSite::of(&call.func).filter(|site| *site.function.name == *name)?;
        call.args.iter().zip(&site.arg_types).map(|(arg, ty)| Typed::new(arg.clone(), ty.clone())).collect_array()
    }
}

pub fn hint(udf: &ScalarUDF) -> Option<Hint> {
    CallSite::of(udf)?.function.hint
}

/// Whether the function gives NULL for any NULL argument.
pub fn is_strict(udf: &ScalarUDF) -> bool {
    CallSite::of(udf).is_some_and(|site| site.function.is_strict)
}

/// The query that a text predicate applies to its first argument, where `constant_args` are the others.
pub fn text_query(udf: &ScalarUDF, constant_args: &[ScalarValue]) -> Option<TextQuery> {
    let site = CallSite::of(udf)?;
    let is_complete =
        constant_args.len() + 1 == site.arg_types.len() && !constant_args.iter().any(ScalarValue::is_null);
    site.function.text_query.filter(|_| is_complete)?(constant_args).ok()?
}

pub(crate) static NO_SESSION: LazyLock<QueryContext> = LazyLock::new(QueryContext::default);

/// A call on longer text is left to the planner, which can be cancelled.
const FOLDED_BYTES_MAX: usize = 1 << 16;

/// Nothing can cancel the binder's folding, so it gives up on a kernel that keeps asking, and leaves the call for later.
#[derive(Default)]
struct Folding {
    polls: AtomicUsize,
}

impl SessionHooks for Folding {
    fn check_cancelled(&self) -> Result<()> {
        const POLLS_MAX: usize = 64;
        if self.polls.fetch_add(1, Ordering::Relaxed) >= POLLS_MAX {
            bail!(QUERY_CANCELED, "this call takes too long to be folded");
        }
        Ok(())
    }
}

/// A function at one place in a plan.
struct CallSite {
    function: Function,
    arg_types: Vec<Type>,
    result_type: Type,
    signature: Signature,
    cache: Cache,
}

impl CallSite {
    fn of(udf: &ScalarUDF) -> Option<&CallSite> {
        (udf.inner().as_ref() as &dyn std::any::Any).downcast_ref()
    }

    fn identity(&self) -> (&str, &[Type], &Type) {
        (&self.function.name, &self.arg_types, &self.result_type)
    }

    fn fold(&self, args: &[Expr]) -> Option<ScalarValue> {
        if self.function.volatility != Volatility::Immutable || !self.function.folds {
            return None;
        }
        let is_short =
            |value: &&ScalarValue| value.try_as_str().flatten().is_none_or(|text| text.len() <= FOLDED_BYTES_MAX);
        let constants = args.iter().map(|arg| Some(ColumnarValue::Scalar(arg.as_literal().filter(is_short)?.clone())));
        let constants = constants.collect::<Option<_>>()?;
        let context = QueryContext { hooks: Arc::new(Folding::default()), ..QueryContext::default() };
        match self.run(constants, 1, &context).ok()? {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        }
    }

    /// The one argument that varies and its repeats, for the kernels that cost much more than finding those: they make
    /// text, or work on numerics of any size.
    fn repeats(&self, args: &[Argument]) -> Option<(usize, Repeats)> {
        let varying = args.iter().positions(|arg| !arg.is_constant).exactly_one().ok()?;
        let is_costly = is_view(&self.result_type.arrow()) || self.arg_types[varying] == Type::NUMERIC;
        let is_worth_it = is_costly && self.function.hint != Some(Hint::CanonicalKey);
        (is_worth_it && self.function.volatility != Volatility::Volatile)
            .then(|| Some((varying, repeats::find(&args[varying].array)?)))?
    }

    fn compute(&self, args: &[Argument], rows: usize, context: &QueryContext) -> Result<ArrayRef> {
        let (is_strict, data_type) = (self.function.is_strict, self.result_type.arrow());
        if rows == 0 || (is_strict && args.iter().any(|arg| arg.array.null_count() == arg.array.len())) {
            return Ok(new_null_array(&data_type, rows));
        }
        let (arg_types, result_type, cache) = (&self.arg_types, &self.result_type, &self.cache);
        let result = (self.function.kernel)(&Call { args, arg_types, result_type, rows, is_strict, context, cache })?;
        if *result.data_type() != data_type || result.len() != rows {
            return Err(wrong_form(&data_type).with_detail(format!("The function is {}.", self.function.name)));
        }
        Ok(result)
    }

    fn run(&self, values: Vec<ColumnarValue>, rows: usize, context: &QueryContext) -> Result<ColumnarValue> {
        let mut args = Vec::with_capacity(values.len());
        for value in values {
            args.push(match value {
                ColumnarValue::Array(array) => Argument { array, is_constant: false },
                ColumnarValue::Scalar(value) => Argument { array: value.to_array()?, is_constant: true },
            });
        }
        let is_constant =
            rows > 0 && self.function.volatility != Volatility::Volatile && args.iter().all(|arg| arg.is_constant);
        let rows = if is_constant { 1 } else { rows };
        let result = match self.repeats(&args) {
            Some((varying, Repeats { firsts, places })) => {
                args[varying].array = take(&args[varying].array, &firsts, None)?;
                take(&self.compute(&args, firsts.len(), context)?, &places, None)?
            }
            None => self.compute(&args, rows, context)?,
        };
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

impl ScalarUDFImpl for CallSite {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn schema_name(&self, args: &[Expr]) -> datafusion::common::Result<String> {
        Ok(match args {
            [left, right] if crate::signature::is_operator(self.name()) => {
                format!("({} {} {})", left.schema_name(), self.name(), right.schema_name())
            }
            _ => format!("{}({})", self.name(), args.iter().map(Expr::schema_name).join(", ")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arg_types: &[DataType]) -> datafusion::common::Result<Vec<DataType>> {
        Ok(arg_types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.result_type.arrow())
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> datafusion::common::Result<ExprSimplifyResult> {
        let simpler = self.function.simplify.as_ref().and_then(|simplify| {
            simplify(
                &args.iter().zip(&self.arg_types).map(|(arg, ty)| Typed::new(arg.clone(), ty.clone())).collect_vec(),
            )
        });
        Ok(simpler.map_or(ExprSimplifyResult::Original(args), |simpler| ExprSimplifyResult::Simplified(simpler.expr)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let context = call.config_options.extensions.get::<QueryContext>().unwrap_or(&NO_SESSION);
        Ok(self.run(call.args, call.number_rows, context)?)
    }
}

impl fmt::Debug for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity().fmt(f)
    }
}

impl PartialEq for CallSite {
    fn eq(&self, other: &CallSite) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for CallSite {}

impl Hash for CallSite {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
