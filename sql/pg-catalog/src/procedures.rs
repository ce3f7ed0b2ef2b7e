//! The functions that `pg_proc` lists.

use std::sync::LazyLock;

use drumlin_catalog::Oid;
use drumlin_functions::Overload;
use drumlin_types::{TYPES, Type};
use itertools::Itertools;

use crate::names::type_name;
use crate::tables::types::{CSTRING, INTERNAL};

/// Far above the OIDs of stored objects.
const FIRST_OID: Oid = 2_000_000_000;

/// The suffixes of a type's codecs. Drivers tell types apart by their names.
pub(crate) const CODECS: [&str; 4] = ["in", "out", "recv", "send"];

pub(crate) struct Procedure {
    pub oid: Oid,
    pub name: String,
    pub argument_types: Vec<Oid>,
    pub result_type: Oid,
    /// A codec has none.
    pub overload: Option<&'static Overload>,
}

pub(crate) static PROCEDURES: LazyLock<Vec<Procedure>> = LazyLock::new(|| {
    let mut procedures = Vec::new();
    let mut add = |name, argument_types, result_type, overload| {
        procedures.push(Procedure {
            oid: FIRST_OID + procedures.len() as Oid,
            name,
            argument_types,
            result_type,
            overload,
        });
    };
    let any_array = drumlin_functions::Pattern::AnyArray.oid();
    for (ty, oid) in TYPES.iter().map(|info| (info.name, info.oid)).chain([("array", any_array)]) {
        let forms = [(CSTRING, oid), (oid, CSTRING), (INTERNAL, oid), (oid, Type::Bytea.oid())];
        for (codec, (from, to)) in CODECS.into_iter().zip(forms) {
            // Drivers name the reader of arrays by its whole signature.
            let element = [Type::Oid, Type::Integer].map(|ty| ty.oid()).into_iter().filter(|_| to == any_array);
            add(codec_name(ty, codec), std::iter::once(from).chain(element).collect(), to, None);
        }
    }
    for overload in crate::registry().overloads() {
        let signature = overload.signature();
        for name in signature.names.iter().filter(|name| !is_operator(name)) {
            let arguments = signature.parameters.iter().map(|parameter| parameter.pattern.oid()).collect();
            add(name.clone(), arguments, signature.result.oid(), Some(overload));
        }
    }
    procedures
});

pub(crate) fn is_operator(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

pub(crate) fn procedure(oid: Oid) -> Option<&'static Procedure> {
    PROCEDURES.get(oid.checked_sub(FIRST_OID)? as usize)
}

pub(crate) fn codec_oid(ty: &str, codec: &str) -> Option<Oid> {
    let name = codec_name(ty, codec);
    PROCEDURES.iter().find(|procedure| procedure.name == name).map(|procedure| procedure.oid)
}

/// PostgreSQL's oldest types have no underscore there.
fn codec_name(ty: &str, codec: &str) -> String {
    let prefixes = [
        "bool", "bytea", "char", "name", "int2", "int4", "int8", "text", "oid", "xid", "float", "bpchar", "varchar",
        "reg", "unknown",
    ];
    format!("{ty}{}{codec}", if prefixes.iter().any(|prefix| ty.starts_with(prefix)) { "" } else { "_" })
}

impl Procedure {
    pub fn argument_type_names(&self) -> Vec<String> {
        self.argument_types.iter().filter_map(|&oid| type_name(oid, None)).collect()
    }

    pub fn returns_set(&self) -> bool {
        self.overload.is_some_and(|overload| overload.signature().returns_set)
    }

    pub fn describe_arguments(&self, with_defaults: bool) -> String {
        let Some(signature) = self.overload.map(Overload::signature) else {
            return self.argument_type_names().join(", ");
        };
        let arguments = signature.parameters.iter().zip(self.argument_type_names()).enumerate();
        let describe = |(position, (parameter, ty)): (usize, (&drumlin_functions::Parameter, String))| {
            let variadic =
                (signature.is_variadic && position + 1 == signature.parameters.len()).then(|| "VARIADIC".to_owned());
            let default = parameter.default.as_ref().filter(|_| with_defaults).map(|value| format!("DEFAULT {value}"));
            [variadic, parameter.name.clone(), Some(ty), default].into_iter().flatten().join(" ")
        };
        arguments.map(describe).join(", ")
    }

    pub fn describe_result(&self) -> Option<String> {
        Some(format!("{}{}", if self.returns_set() { "SETOF " } else { "" }, type_name(self.result_type, None)?))
    }
}
