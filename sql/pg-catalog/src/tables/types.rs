//! Types, casts, collations and functions.

use datafusion::logical_expr::Volatility;
use drumlin_catalog::{BuiltinSchema, FIRST_SUPERUSER, Oid};
use drumlin_functions::Kind;
use drumlin_types::range::RangeKind;
use drumlin_types::{CastContext, TYPES, Type, cast_context, cast_is_free};
use itertools::Itertools;

use crate::procedures::{CODECS, PROCEDURES, codec_oid, is_operator};
use crate::{Rows, row};

pub(crate) const CSTRING: Oid = 2275;
pub(crate) const INTERNAL: Oid = 2281;
const INTERNAL_LANGUAGE: Oid = 12;

/// All sort by bytes.
pub(crate) const COLLATIONS: [(Oid, &str); 4] = [(100, "default"), (950, "C"), (951, "POSIX"), (962, "ucs_basic")];

/// Those that only the signatures of functions use, here or in the queries of tools.
const PSEUDO_TYPES: [(Oid, &str); 10] = [
    (CSTRING, "cstring"),
    (2276, "any"),
    (2277, "anyarray"),
    (2279, "trigger"),
    (2280, "language_handler"),
    (INTERNAL, "internal"),
    (2283, "anyelement"),
    (2776, "anynonarray"),
    (3500, "anyenum"),
    (3838, "event_trigger"),
];

pub(crate) fn pseudo_type_name(oid: Oid) -> Option<&'static str> {
    PSEUDO_TYPES.iter().find(|(known, _)| *known == oid).map(|(_, name)| *name)
}

pub(crate) fn pseudo_type_oid(name: &str) -> Option<Oid> {
    let name = name.trim_start_matches("pg_catalog.").trim_matches('"');
    let records = [(Type::row([]).oid(), "record")];
    records.iter().chain(&PSEUDO_TYPES).find(|(_, known)| *known == name).map(|(oid, _)| *oid)
}

pub(super) fn collation_of(ty: &Type) -> Oid {
    match ty.innermost().base() {
        Type::Name => COLLATIONS[1].0,
        other if other.is_string() => COLLATIONS[0].0,
        _ => 0,
    }
}

/// Whether PostgreSQL passes it by value, and its letters for alignment and storage.
pub(super) fn physical_form(ty: &Type) -> (bool, char, char) {
    match ty.length() {
        1 => (true, 'c', 'p'),
        2 => (true, 's', 'p'),
        4 => (true, 'i', 'p'),
        8 => (true, 'd', 'p'),
        0.. => (false, if matches!(ty, Type::Uuid | Type::Name) { 'c' } else { 'd' }, 'p'),
        _ => (false, 'i', if matches!(ty.base(), Type::Numeric(_) | Type::Inet | Type::Cidr) { 'm' } else { 'x' }),
    }
}

fn add_type(rows: &mut Rows, oid: Oid, name: &str, kind: char, category: char) {
    row!(rows,
        oid: oid, typname: name, typnamespace: BuiltinSchema::PgCatalog.oid(), typowner: FIRST_SUPERUSER,
        typtype: kind, typcategory: category, typisdefined: true, typdelim: ',', typtypmod: -1,
    );
}

fn describe_type(rows: &mut Rows, ty: &Type, codecs: &str) {
    let (by_value, alignment, storage) = physical_form(ty);
    let codec = |which: usize| codec_oid(codecs, CODECS[which]);
    row!(rows, +
        typlen: ty.length(), typbyval: by_value, typalign: alignment, typstorage: storage, typcollation: collation_of(ty),
        typelem: ty.element().map(|element| element.oid()),
        typinput: codec(0), typoutput: codec(1), typreceive: codec(2), typsend: codec(3),
    );
}

pub(super) fn types(rows: &mut Rows) {
    for info in TYPES.iter() {
        let category = info.category.code();
        let kind = match category {
            'P' | 'X' => 'p',
            'R' => 'r',
            _ => 'b',
        };
        add_type(rows, info.oid, info.name, kind, category);
        let ty = info.ty.clone().unwrap_or_else(|| Type::row([]));
        describe_type(rows, &ty, info.name);
        row!(rows, + typispreferred: info.is_preferred, typarray: info.array_oid);
        if info.array_oid != 0 {
            add_type(rows, info.array_oid, &format!("_{}", info.name), 'b', 'A');
            describe_type(rows, &Type::array(ty), "array");
        }
    }
    for (oid, name) in PSEUDO_TYPES {
        add_type(rows, oid, name, 'p', 'P');
        row!(rows, + typlen: -1, typalign: 'i', typstorage: 'p');
    }
}

pub(super) fn ranges(rows: &mut Rows) {
    for kind in RangeKind::ALL {
        row!(rows, rngtypid: Type::Range(kind).oid(), rngsubtype: kind.subtype().oid());
    }
}

/// As in PostgreSQL, the casts that every type has through its text form are left out.
pub(super) fn casts(rows: &mut Rows) {
    let types = TYPES.iter().filter_map(|info| info.ty.as_ref()).filter(|ty| **ty != Type::Unknown);
    let pairs =
        types.clone().cartesian_product(types).filter(|(from, to)| from != to && from.is_string() == to.is_string());
    for (number, (from, to)) in pairs.enumerate() {
        let context = match cast_context(from, to) {
            Some(CastContext::Implicit) => 'i',
            Some(CastContext::Assignment) => 'a',
            Some(CastContext::Explicit) => 'e',
            None => continue,
        };
        let method = if cast_is_free(from, to) { 'b' } else { 'f' };
        row!(rows, oid: number + 1, castsource: from.oid(), casttarget: to.oid(), castcontext: context, castmethod: method);
    }
}

pub(super) fn collations(rows: &mut Rows) {
    for (oid, name) in COLLATIONS {
        let locale = (name != "default").then_some("C");
        row!(rows,
            oid: oid, collname: name, collnamespace: BuiltinSchema::PgCatalog.oid(), collowner: FIRST_SUPERUSER,
            collprovider: if locale.is_some() { 'c' } else { 'd' }, collisdeterministic: true, collencoding: -1,
            collcollate: locale, collctype: locale,
        );
    }
}

pub(super) fn languages(rows: &mut Rows) {
    row!(rows, oid: INTERNAL_LANGUAGE, lanname: "internal", lanowner: FIRST_SUPERUSER);
}

pub(super) fn aggregates(rows: &mut Rows) {
    for procedure in PROCEDURES.iter() {
        let kind = match procedure.overload.map(|overload| overload.kind()) {
            Some(Kind::Aggregate) => 'n',
            Some(Kind::OrderedSet) => 'o',
            _ => continue,
        };
        row!(rows, aggfnoid: procedure.oid, aggkind: kind, aggtranstype: INTERNAL, aggfinalmodify: 'r', aggmfinalmodify: 'r');
    }
}

pub(super) fn operators(rows: &mut Rows) {
    let signatures = crate::registry().overloads().iter().map(|overload| overload.signature());
    let named = signatures.flat_map(|signature| signature.names.iter().map(move |name| (name, signature)));
    for (number, (name, signature)) in named.filter(|(name, _)| is_operator(name)).enumerate() {
        let mut operands = signature.parameters.iter().rev().map(|parameter| parameter.pattern.oid());
        let (right, left) = (operands.next(), operands.next());
        row!(rows,
            oid: number + 1, oprname: name, oprnamespace: BuiltinSchema::PgCatalog.oid(), oprowner: FIRST_SUPERUSER,
            oprkind: if left.is_some() { 'b' } else { 'l' }, oprleft: left, oprright: right, oprresult: signature.result.oid(),
        );
    }
}

pub(super) fn procedures(rows: &mut Rows) {
    for procedure in PROCEDURES.iter() {
        let overload = procedure.overload;
        let parameters = overload.map_or(&[][..], |overload| &overload.signature().parameters);
        row!(rows,
            oid: procedure.oid, proname: &procedure.name, pronamespace: BuiltinSchema::PgCatalog.oid(),
            proowner: FIRST_SUPERUSER, prolang: INTERNAL_LANGUAGE, procost: 1,
            provariadic: procedure.argument_types.last().copied().filter(|_| overload.is_some_and(|found| found.signature().is_variadic)),
            prokind: match overload.map(|overload| overload.kind()) {
                Some(Kind::Aggregate | Kind::OrderedSet) => 'a',
                Some(Kind::Window) => 'w',
                _ => 'f',
            },
            proisstrict: overload.is_none_or(|overload| overload.is_strict()), proretset: procedure.returns_set(),
            provolatile: match overload.map(|overload| overload.volatility()) {
                Some(Volatility::Volatile) => 'v',
                Some(Volatility::Stable) => 's',
                _ => 'i',
            },
            proparallel: 's', pronargs: procedure.argument_types.len(),
            pronargdefaults: parameters.iter().filter(|parameter| parameter.default.is_some()).count(),
            prorettype: procedure.result_type, proargtypes: procedure.argument_types.clone(),
            proargnames: parameters.iter().any(|parameter| parameter.name.is_some())
                .then(|| parameters.iter().map(|parameter| parameter.name.clone().unwrap_or_default()).collect_vec()),
            prosrc: &procedure.name,
        );
    }
}
