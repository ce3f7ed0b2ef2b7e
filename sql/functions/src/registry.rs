//! Every overload by name, and the binding of calls to them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use datafusion::logical_expr::Volatility;
use drumlin_types::{Result, Type, bail, error};

use crate::aggregate::Aggregation;
use crate::resolve::{Resolved, resolve};
use crate::udf::TextQueryMaker;
use crate::window::BoundWindow;
use crate::{Call, Function, Hint, Signature, Typed, array};

/// How a function is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    SetReturning,
    Aggregate,
    /// An aggregate that needs `WITHIN GROUP`.
    OrderedSet,
    Window,
}

#[derive(Debug, Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Typed>,
    pub named: Vec<(String, Typed)>,
    /// Whether the last positional argument is an array behind `VARIADIC`.
    pub variadic: bool,
}

impl From<Vec<Typed>> for Arguments {
    fn from(positional: Vec<Typed>) -> Self {
        Arguments { positional, ..Arguments::default() }
    }
}

impl<const N: usize> From<[Typed; N]> for Arguments {
    fn from(positional: [Typed; N]) -> Self {
        Vec::from(positional).into()
    }
}

type Rewrite = dyn Fn(Vec<Typed>) -> Result<Typed> + Send + Sync;
type Aggregate = dyn Fn(&Aggregation) -> Result<Typed> + Send + Sync;
type ResultType = dyn Fn(&[Typed]) -> Result<Type> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Body {
    Kernel(Function),
    Rewrite(Arc<Rewrite>),
    Aggregate(Arc<Aggregate>),
    Window(fn(Vec<Typed>, &BoundWindow) -> Result<Typed>),
}

/// One signature of a function or operator. Its setters describe the kernel that was just declared.
#[derive(Clone)]
pub struct Overload {
    signature: Signature,
    kind: Kind,
    pub(crate) body: Body,
    result_type: Option<Arc<ResultType>>,
    pub(crate) keeps_decimals: bool,
}

impl Overload {
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn volatility(&self) -> Volatility {
        match &self.body {
            Body::Kernel(function) => function.volatility,
            _ => Volatility::Immutable,
        }
    }

    pub fn is_strict(&self) -> bool {
        matches!(&self.body, Body::Kernel(function) if function.is_strict)
    }

    fn configure(&mut self, change: impl FnOnce(&mut Function)) -> &mut Self {
        if let Body::Kernel(function) = &mut self.body {
            change(function);
        }
        self
    }

    /// The kernel reads the [`crate::QueryContext`].
    pub fn stable(&mut self) -> &mut Self {
        self.configure(|function| function.volatility = Volatility::Stable)
    }

    pub fn volatile(&mut self) -> &mut Self {
        self.configure(|function| function.volatility = Volatility::Volatile)
    }

    /// A NULL argument does not by itself make the result NULL.
    pub fn called_on_null(&mut self) -> &mut Self {
        self.configure(|function| function.is_strict = false)
    }

    /// Another function looks for calls of this one among its arguments.
    pub(crate) fn stays_a_call(&mut self) -> &mut Self {
        self.configure(|function| function.folds = false)
    }

    pub fn hint(&mut self, hint: Hint) -> &mut Self {
        self.configure(|function| function.hint = Some(hint))
    }

    pub fn monotonic(&mut self) -> &mut Self {
        self.hint(Hint::Monotonic)
    }

    pub(crate) fn text_query(&mut self, make: TextQueryMaker) -> &mut Self {
        self.configure(|function| function.text_query = Some(make))
    }

    /// A `numeric(p, s)` argument stays a `Decimal128` and an integer becomes one, instead of the unbounded form.
    pub fn keep_decimals(&mut self) -> &mut Self {
        self.keeps_decimals = true;
        self
    }

    /// Computes the result's type from the arguments. For a set, that is the type of one row.
    pub fn returns(&mut self, result_type: impl Fn(&[Typed]) -> Result<Type> + Send + Sync + 'static) -> &mut Self {
        self.result_type = Some(Arc::new(result_type));
        self
    }

    /// Whether an argument that acts as the parameter's type goes in under its own.
    pub(crate) fn keeps(&self, argument: &Type, parameter: &Type) -> bool {
        argument.arrow() == parameter.arrow() || (self.keeps_decimals && argument.as_decimal().is_some())
    }

    /// Whether an untyped literal stays untyped for a parameter that takes anything.
    pub(crate) fn sees_unknown(&self) -> bool {
        matches!(self.body, Body::Rewrite(_))
    }
}

/// The functions that a query can call. An upper crate clones [`Registry::builtin`] and declares its own.
#[derive(Clone)]
pub struct Registry {
    overloads: Vec<Overload>,
    /// By name in lower case.
    by_name: HashMap<String, Vec<usize>>,
}

impl Registry {
    pub fn builtin() -> &'static Registry {
        static BUILTIN: LazyLock<Registry> = LazyLock::new(|| {
            let mut registry = Registry { overloads: Vec::new(), by_name: HashMap::new() };
            crate::register_families(&mut registry);
            registry
        });
        &BUILTIN
    }

    /// Every overload, in the order of declaration.
    pub fn overloads(&self) -> &[Overload] {
        &self.overloads
    }

    /// # Panics
    /// If the signature is malformed, which is a fault in the program.
    pub(crate) fn declare(&mut self, signature: &str, kind: Kind, mut body: Body) -> &mut Overload {
        let signature = Signature::parse(signature).unwrap_or_else(|error| panic!("in \"{signature}\": {error}"));
        if let Body::Kernel(function) = &mut body {
            function.name = signature.names[0].as_str().into();
        }
        let index = self.overloads.len();
        for name in &signature.names {
            self.by_name.entry(name.to_ascii_lowercase()).or_default().push(index);
        }
        let kind = if signature.returns_set { Kind::SetReturning } else { kind };
        self.overloads.push(Overload { signature, kind, body, result_type: None, keeps_decimals: false });
        &mut self.overloads[index]
    }

    /// Declares an overload that runs a kernel; see [`Signature`] for the notation. A set's kernel returns lists.
    pub fn function(
        &mut self,
        signature: &str,
        kernel: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> &mut Overload {
        self.declare(signature, Kind::Scalar, Body::Kernel(Function::new("", kernel)))
    }

    /// Declares an overload that stands for another expression of its arguments.
    pub fn rewrite(
        &mut self,
        signature: &str,
        rewrite: impl Fn(Vec<Typed>) -> Result<Typed> + Send + Sync + 'static,
    ) -> &mut Overload {
        self.declare(signature, Kind::Scalar, Body::Rewrite(Arc::new(rewrite)))
    }

    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = &Overload> {
        self.by_name.get(&name.to_ascii_lowercase()).into_iter().flatten().map(|index| &self.overloads[*index])
    }

    /// How the function of this name, in any case, is called.
    pub fn kind(&self, name: &str) -> Option<Kind> {
        self.named(name).next().map(Overload::kind).or_else(|| self.split_suffixes(name).map(|_| Kind::Aggregate))
    }

    pub(crate) fn resolve(&self, name: &str, kinds: &[Kind], mut arguments: Arguments) -> Result<Resolved<'_>> {
        if arguments.variadic
            && let Some(last) = arguments.positional.pop()
        {
            arguments.positional.extend(array::spread(last)?);
        }
        resolve(name, self.named(name).filter(|overload| kinds.contains(&overload.kind)), arguments)
    }

    /// Binds a call of a scalar function or, by its symbol, an operator.
    pub fn scalar(&self, name: &str, arguments: impl Into<Arguments>) -> Result<Typed> {
        self.resolve(name, &[Kind::Scalar], arguments.into())?.call()
    }

    /// Binds a call of a set-returning function. Each output column has a name and an expression that gives a list of
    /// its values; its type is that of the *items*. The lists are to be unnested together.
    pub fn set_returning(&self, name: &str, arguments: impl Into<Arguments>) -> Result<Vec<(String, Typed)>> {
        let arguments = arguments.into();
        if name.eq_ignore_ascii_case("unnest") && arguments.positional.len() > 1 {
            let columns = arguments.positional.into_iter().map(|array| self.set_returning(name, [array]));
            return itertools::process_results(columns, |columns| columns.flatten().collect());
        }
        let resolved = self.resolve(name, &[Kind::SetReturning], arguments)?;
        let (names, lists) = (&resolved.overload.signature.columns, resolved.call()?);
        let column = |name: &str, lists: Typed| {
            let item = array::element_of(&lists.ty)?;
            Ok((name.to_owned(), lists.relabel(item)))
        };
        match &names[..] {
            [] => Ok(vec![column(name, lists)?]),
            [name] => Ok(vec![column(name, lists)?]),
            _ => names
                .iter()
                .enumerate()
                .map(|(index, name)| column(name, array::project(lists.clone(), index)?))
                .collect(),
        }
    }
}

impl Resolved<'_> {
    fn call(self) -> Result<Typed> {
        let Resolved { overload, args, result } = self;
        match &overload.body {
            Body::Kernel(function) => {
                let ty = match &overload.result_type {
                    Some(result_type) => result_type(&args)?,
                    None => result.ok_or_else(|| error!(INTERNAL_ERROR, "{} has no result type", function.name))?,
                };
                Ok(function.call(args, if overload.signature.returns_set { Type::list(ty) } else { ty }))
            }
            Body::Rewrite(rewrite) => rewrite(args),
            Body::Aggregate(_) | Body::Window(_) => bail!(INTERNAL_ERROR, "not a scalar function"),
        }
    }
}

/// Binds a call of a built-in scalar function.
pub fn scalar(name: &str, arguments: impl Into<Arguments>) -> Result<Typed> {
    Registry::builtin().scalar(name, arguments)
}

/// Binds a built-in operator, which is a prefix operator if it has one operand.
pub fn operator(symbol: &str, operands: impl Into<Arguments>) -> Result<Typed> {
    scalar(symbol, operands)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn no_overload_is_declared_twice() {
        let calls = Registry::builtin().overloads().iter().flat_map(|overload| {
            let Signature { names, parameters, is_variadic, .. } = overload.signature();
            let patterns = parameters.iter().map(|parameter| &parameter.pattern).collect_vec();
            names
                .iter()
                .map(move |name| format!("{:?} {}{patterns:?} {is_variadic}", overload.kind(), name.to_lowercase()))
        });
        assert_eq!(calls.duplicates().collect_vec(), Vec::<String>::new());
    }
}
