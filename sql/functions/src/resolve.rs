//! Choosing among overloads, by the steps of "Type Conversion" in PostgreSQL's manual.

use drumlin_types::{CastContext, Category, Error, Result, Type, cast_context, common_type, error};
use itertools::Itertools;

use crate::signature::{Pattern, is_operator};
use crate::{Arguments, Overload, Typed, cast};

/// The chosen overload, with its arguments in order, completed by defaults and cast.
pub(crate) struct Resolved<'a> {
    pub overload: &'a Overload,
    pub args: Vec<Typed>,
    /// The declared result, unless it is a pattern that the arguments do not settle.
    pub result: Option<Type>,
}

/// An overload that takes the call's number and names of arguments.
struct Candidate<'a> {
    overload: &'a Overload,
    /// The parameter that each argument goes to.
    slots: Vec<usize>,
}

impl<'a> Candidate<'a> {
    fn new(overload: &'a Overload, arguments: &Arguments) -> Option<Self> {
        let (parameters, is_variadic) = (&overload.signature().parameters, overload.signature().is_variadic);
        let count = arguments.positional.len();
        if count > parameters.len() && !is_variadic {
            return None;
        }
        let mut slots: Vec<usize> = (0..count).map(|index| index.min(parameters.len() - 1)).collect();
        for (name, _) in &arguments.named {
            let slot = parameters.iter().position(|parameter| parameter.name.as_ref() == Some(name));
            slots.push(slot.filter(|slot| !slots.contains(slot))?);
        }
        let is_given = |slot: usize| slots.contains(&slot) || parameters[slot].default.is_some();
        (0..parameters.len()).all(is_given).then_some(Candidate { overload, slots })
    }

    fn pattern(&self, argument: usize) -> &'a Pattern {
        &self.overload.signature().parameters[self.slots[argument]].pattern
    }

    fn exact_type(&self, argument: usize) -> Option<&'a Type> {
        match self.pattern(argument) {
            Pattern::Exact(ty) => Some(ty),
            _ => None,
        }
    }

    /// How many of the arguments with known types, and their parameters' types, pass `test`.
    fn count(&self, types: &[Type], test: impl Fn(&Type, &Type) -> bool) -> usize {
        let passes = |(index, ty): &(usize, &Type)| self.exact_type(*index).is_some_and(|wanted| test(ty, wanted));
        types.iter().enumerate().filter(|(_, ty)| **ty != Type::Unknown).filter(passes).count()
    }

    /// The type that the polymorphic parameters stand for. `Unknown` if no argument says; `None` if they disagree.
    fn element_type(&self, types: &[Type]) -> Option<Type> {
        let mut elements = Vec::new();
        for (index, ty) in types.iter().enumerate().filter(|(_, ty)| **ty != Type::Unknown) {
            match self.pattern(index) {
                Pattern::AnyElement | Pattern::AnyNonArray => elements.push(ty.clone()),
                Pattern::AnyArray => elements.push(ty.element()?),
                _ => {}
            }
        }
        if elements.is_empty() { Some(Type::Unknown) } else { common_type("", &elements).ok() }
    }

    /// With `narrowing`, one of ClickHouse's integers, or any integer given to one of its functions, may be checked into
    /// a smaller type, since ClickHouse does not tell integer parameters apart.
    fn accepts(&self, types: &[Type], narrowing: bool) -> bool {
        let may_narrow = |from: &Type, to: &Type| {
            let is_clickhouse = from.base() != *from || self.overload.signature().is_clickhouse();
            narrowing && from.is_integer() && to.is_integer() && is_clickhouse
        };
        let accepts = |(index, ty): (usize, &Type)| match self.pattern(index) {
            Pattern::AnyMap => matches!(ty, Type::Map(..)),
            Pattern::AnyTuple => matches!(ty, Type::Record(_)),
            // This stands for every `DateTime`. It leaves `timestamptz` and untyped operands to PostgreSQL's overloads.
            Pattern::Exact(Type::DateTime { .. }) => {
                matches!(ty, Type::DateTime { .. }) && !types.contains(&Type::Unknown)
            }
            _ if *ty == Type::Unknown => true,
            // A parameter of one of ClickHouse's integer types takes no other, or it would attract PostgreSQL's.
            Pattern::Exact(wanted) if wanted.is_integer() && wanted.base() != *wanted => {
                ty == wanted || may_narrow(ty, wanted)
            }
            Pattern::Exact(wanted) => {
                is_same(ty, wanted) || cast_context(ty, wanted) == Some(CastContext::Implicit) || may_narrow(ty, wanted)
            }
            Pattern::AnyArray => is_array(ty),
            Pattern::AnyNonArray => !is_array(ty),
            Pattern::Any | Pattern::AnyElement => true,
        };
        types.iter().enumerate().all(accepts) && self.element_type(types).is_some()
    }

    fn apply(self, arguments: Arguments, types: &[Type]) -> Result<Resolved<'a>> {
        let (overload, signature) = (self.overload, self.overload.signature());
        let element = self.element_type(types).filter(|ty| *ty != Type::Unknown).unwrap_or(Type::Text);
        let is_ragged = signature.is_clickhouse() || types.iter().any(|ty| matches!(ty, Type::Nested(_)));
        let array = if is_ragged { Type::list(element.clone()) } else { Type::array(element.clone()) };

        let values = arguments.positional.into_iter().chain(arguments.named.into_iter().map(|(_, value)| value));
        let mut given: Vec<(usize, Typed)> = self.slots.iter().copied().zip(values).collect();
        for (slot, parameter) in signature.parameters.iter().enumerate().filter(|(slot, _)| !self.slots.contains(slot))
        {
            let default = parameter.default.as_deref().filter(|text| *text != "null");
            given.push((slot, default.map_or_else(Typed::null, Typed::unknown)));
        }
        given.sort_by_key(|(slot, _)| *slot);

        let coerce = |(slot, value): (usize, Typed)| match &signature.parameters[slot].pattern {
            Pattern::Exact(wanted) if is_same(&value.ty, wanted) && overload.keeps(&value.ty, wanted) => Ok(value),
            Pattern::Exact(Type::DateTime { .. }) => Ok(value),
            Pattern::Exact(Type::Numeric(None)) if overload.keeps_decimals => crate::math::narrowed(value),
            Pattern::Exact(wanted) => cast(value, wanted, CastContext::Assignment),
            Pattern::AnyElement | Pattern::AnyNonArray => cast(value, &element, CastContext::Assignment),
            Pattern::AnyArray if value.ty.element().as_ref() == Some(&element) => Ok(value),
            Pattern::AnyArray => cast(value, &array, CastContext::Assignment),
            Pattern::Any if overload.sees_unknown() => Ok(value),
            Pattern::Any | Pattern::AnyMap | Pattern::AnyTuple => value.or_text(),
        };
        let args: Vec<Typed> = given.into_iter().map(coerce).try_collect()?;
        let result = match &signature.result {
            Pattern::Exact(ty) => Some(ty.clone()),
            Pattern::AnyElement | Pattern::AnyNonArray => Some(element),
            Pattern::AnyArray => Some(array),
            Pattern::Any | Pattern::AnyMap | Pattern::AnyTuple => None,
        };
        Ok(Resolved { overload, args, result })
    }
}

pub(crate) fn is_array(ty: &Type) -> bool {
    matches!(ty, Type::Array(_) | Type::Nested(_) | Type::Int2Vector | Type::OidVector)
}

fn is_same(argument: &Type, parameter: &Type) -> bool {
    argument == parameter || argument.base() == *parameter
}

pub(crate) fn resolve<'a>(
    name: &str,
    overloads: impl Iterator<Item = &'a Overload>,
    arguments: Arguments,
) -> Result<Resolved<'a>> {
    let values = arguments.positional.iter().chain(arguments.named.iter().map(|(_, value)| value));
    let types: Vec<Type> = values.map(|value| value.ty.clone()).collect();
    let mut candidates: Vec<Candidate> =
        overloads.filter_map(|overload| Candidate::new(overload, &arguments)).collect();

    // An operator's untyped operand is first taken to be like the other.
    if is_operator(name)
        && let [Type::Unknown, known] | [known, Type::Unknown] = &types[..]
        && let Some(found) = candidates.iter().position(|it| it.count(&[known.clone(), known.clone()], is_same) == 2)
    {
        return candidates.swap_remove(found).apply(arguments, &types);
    }

    let narrowing = !candidates.iter().any(|candidate| candidate.accepts(&types, false));
    candidates.retain(|candidate| candidate.accepts(&types, narrowing));
    keep_best(&mut candidates, |it| it.count(&types, is_same));
    keep_best(&mut candidates, |it| it.count(&types, |ty, wanted| ty == wanted && ty.base() != *ty));
    keep_best(&mut candidates, |it| {
        it.count(&types, |ty, wanted| {
            is_same(ty, wanted) || (wanted.is_preferred() && wanted.category() == ty.category())
        })
    });
    if candidates.len() > 1 && types.contains(&Type::Unknown) {
        settle_unknowns(&mut candidates, &types);
    }
    if narrowing {
        keep_best(&mut candidates, |it| it.count(&types, |_, wanted| *wanted == Type::BigInt));
    }
    keep_best(&mut candidates, |it| usize::from(!it.overload.signature().is_variadic));
    keep_best(&mut candidates, |it| (0..types.len()).filter(|index| *it.pattern(*index) != Pattern::Any).count());
    match candidates.into_iter().at_most_one() {
        Ok(Some(candidate)) => candidate.apply(arguments, &types),
        Ok(None) => Err(undefined(name, &types)),
        Err(_) => Err(ambiguous(name, &types)),
    }
}

fn keep_best(candidates: &mut Vec<Candidate>, score: impl Fn(&Candidate) -> usize) {
    if candidates.len() > 1 {
        let best = candidates.iter().map(&score).max();
        candidates.retain(|candidate| Some(score(candidate)) == best);
    }
}

/// Gives each untyped argument the string category, or else the one category that all candidates want there, and within
/// it the preferred type. Failing that, takes the untyped arguments to be like the others.
fn settle_unknowns(candidates: &mut Vec<Candidate>, types: &[Type]) {
    let category = |it: &Candidate, index: usize| it.exact_type(index).map_or(Category::Pseudo, Type::category);
    let is_preferred = |it: &Candidate, index: usize| it.exact_type(index).is_some_and(Type::is_preferred);
    let choose = |index: usize| {
        let mut categories =
            candidates.iter().filter(|it| *it.pattern(index) != Pattern::Any).map(|it| category(it, index));
        let string = categories.clone().find(|category| *category == Category::String);
        let chosen = string.or_else(|| categories.all_equal_value().ok())?;
        Some((index, chosen, candidates.iter().any(|it| category(it, index) == chosen && is_preferred(it, index))))
    };
    if let Some(choices) = types.iter().positions(|ty| *ty == Type::Unknown).map(choose).collect::<Option<Vec<_>>>() {
        keep_best(candidates, |it| {
            usize::from(choices.iter().all(|&(index, chosen, has_preferred)| {
                category(it, index) == chosen && (!has_preferred || is_preferred(it, index))
            }))
        });
    }
    if let Ok(known) = types.iter().filter(|ty| **ty != Type::Unknown).all_equal_value() {
        let assumed = vec![known.clone(); types.len()];
        keep_best(candidates, |it| usize::from(it.accepts(&assumed, false)));
    }
}

fn describe(name: &str, types: &[Type]) -> String {
    match types {
        [left, right] if is_operator(name) => format!("{} {name} {}", left.name(), right.name()),
        [operand] if is_operator(name) => format!("{name} {}", operand.name()),
        _ => format!("{name}({})", types.iter().map(Type::name).join(", ")),
    }
}

pub(crate) fn undefined(name: &str, types: &[Type]) -> Error {
    let call = describe(name, types);
    let (error, what) = if is_operator(name) {
        (error!(UNDEFINED_FUNCTION, "operator does not exist: {call}"), "operator")
    } else {
        (error!(UNDEFINED_FUNCTION, "function {call} does not exist"), "function")
    };
    error.with_hint(format!(
        "No {what} matches the given name and argument types. You might need to add explicit type casts."
    ))
}

fn ambiguous(name: &str, types: &[Type]) -> Error {
    let call = describe(name, types);
    let (error, what) = if is_operator(name) {
        (error!(AMBIGUOUS_FUNCTION, "operator is not unique: {call}"), "operator")
    } else {
        (error!(AMBIGUOUS_FUNCTION, "function {call} is not unique"), "function")
    };
    error.with_hint(format!("Could not choose a best candidate {what}. You might need to add explicit type casts."))
}
