//! The names that the `reg*` types read and print.

use drumlin_catalog::{Oid, Privileges};
use drumlin_syntax::{parse_name, quote_identifier};
use drumlin_types::{ObjectNames, RegKind, Result, Type, bail, error};

use crate::Viewpoint;
use crate::procedures::{PROCEDURES, procedure};
use crate::tables::types::{COLLATIONS, pseudo_type_name, pseudo_type_oid};
use crate::viewpoint::Class;

impl Viewpoint {
    pub(crate) fn find_class(&self, text: &str) -> Result<Class<'_>> {
        let name = parse_name(text)?;
        let found = match &name[..] {
            [name] => self.path_schemas().find_map(|schema| self.class_named(schema, name)),
            [schema, name] => self.class_named(self.usable_schema(schema)?, name),
            [database, schema, name] if database == self.database_name() => {
                self.class_named(self.usable_schema(schema)?, name)
            }
            _ => bail!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: {text}"),
        };
        found.ok_or_else(|| error!(UNDEFINED_TABLE, "relation \"{}\" does not exist", name.join(".")))
    }

    fn usable_schema(&self, name: &str) -> Result<Oid> {
        let oid = self.find_schema(name)?;
        match self.catalog.schema(oid) {
            Some(schema) if !schema.temporary && !self.authority.on_schema(schema).contains(Privileges::USAGE) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied for schema {name}")
            }
            _ => Ok(oid),
        }
    }

    pub(crate) fn find_schema(&self, name: &str) -> Result<Oid> {
        let builtin = drumlin_catalog::BuiltinSchema::named(name).map(|schema| schema.oid());
        let found = match name {
            "pg_temp" => self.own_temporary_schema(),
            _ => builtin.or_else(|| self.catalog.schema_named(self.database, name).map(|schema| schema.oid)),
        };
        found.ok_or_else(|| error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
    }

    pub(crate) fn find_role(&self, name: &str) -> Result<Oid> {
        Ok(self.catalog.require_role(name)?.oid)
    }
}

impl ObjectNames for Viewpoint {
    fn oid(&self, kind: RegKind, text: &str) -> Result<u32> {
        let last_name = |text: &str| parse_name(text).map(|mut name| name.pop().unwrap_or_default());
        match kind {
            RegKind::Class => Ok(self.find_class(text)?.oid()),
            RegKind::Type => pseudo_type_oid(text).map_or_else(|| Ok(Type::parse(text)?.oid()), Ok),
            RegKind::Namespace => self.find_schema(&last_name(text)?),
            RegKind::Role => self.find_role(&last_name(text)?),
            RegKind::Collation => {
                let name = last_name(text)?;
                let found = COLLATIONS.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid);
                found.ok_or_else(|| error!(UNDEFINED_OBJECT, "collation \"{name}\" does not exist"))
            }
            RegKind::Proc | RegKind::Procedure => {
                let (name, arguments) = text.split_once('(').map_or((text, None), |(name, rest)| (name, Some(rest)));
                let types = arguments.map(|list| list.trim_end().trim_end_matches(')').split_terminator(','));
                let types =
                    types.map(|types| types.map(|ty| self.oid(RegKind::Type, ty.trim())).collect::<Result<Vec<_>>>());
                let (name, types) = (last_name(name)?, types.transpose()?);
                let mut found = PROCEDURES.iter().filter(|known| {
                    known.name.eq_ignore_ascii_case(&name)
                        && types.as_ref().is_none_or(|types| *types == known.argument_types)
                });
                match (found.next(), found.next()) {
                    (Some(known), None) => Ok(known.oid),
                    (Some(_), Some(_)) => bail!(AMBIGUOUS_FUNCTION, "more than one function named \"{text}\""),
                    (None, _) => bail!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist"),
                }
            }
            RegKind::Oper | RegKind::Operator | RegKind::Config => {
                bail!(FEATURE_NOT_SUPPORTED, "operators and text search configurations cannot be looked up by name")
            }
        }
    }

    fn name(&self, kind: RegKind, oid: u32) -> Option<String> {
        let quoted = |name: &str| quote_identifier(name).into_owned();
        match kind {
            RegKind::Class => self.class(oid).map(|class| self.shortest_name(class)),
            RegKind::Type => type_name(oid, None),
            RegKind::Namespace => self.schema_name(oid).map(quoted),
            RegKind::Role => self.role_name(oid).map(quoted),
            RegKind::Collation => COLLATIONS.iter().find(|(known, _)| *known == oid).map(|(_, name)| quoted(name)),
            RegKind::Proc => procedure(oid).map(|found| quoted(&found.name)),
            RegKind::Procedure => procedure(oid)
                .map(|found| format!("{}({})", quoted(&found.name), found.argument_type_names().join(","))),
            RegKind::Oper | RegKind::Operator | RegKind::Config => None,
        }
    }
}

/// As `format_type` prints it.
pub(crate) fn type_name(oid: Oid, modifier: Option<i32>) -> Option<String> {
    match (Type::from_oid(oid), modifier) {
        (Some(ty), Some(modifier)) => Some(ty.with_modifier(modifier).to_string()),
        (Some(ty), _) => Some(ty.name()),
        (None, _) if oid == Type::row([]).oid() => Some("record".to_owned()),
        (None, _) if oid == Type::row([]).info().array_oid => Some("record[]".to_owned()),
        (None, _) => pseudo_type_name(oid).map(|name| quote_identifier(name).into_owned()),
    }
}
