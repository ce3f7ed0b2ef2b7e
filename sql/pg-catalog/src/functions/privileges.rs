//! `has_table_privilege` and its kin.

use arrow::array::ArrayRef;
use drumlin_catalog::{Acl, Authority, Oid, PUBLIC, Privileges};
use drumlin_functions::{Call, Registry};
use drumlin_syntax::ObjectKind;
use drumlin_types::{ObjectNames, RegKind, Result, bail, error};
use itertools::iproduct;

use super::viewpoint;
use crate::procedures::procedure;
use crate::{Viewpoint, acl};

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Table,
    AnyColumn,
    Column,
    Schema,
    Database,
    Role,
    /// Functions, types and the like are all built in, and open to everyone.
    Function,
    Type,
    Language,
    Tablespace,
}

/// An argument that names something.
#[derive(Clone, Copy)]
enum Key<'a> {
    Name(&'a str),
    Number(i64),
}

pub(super) fn register(registry: &mut Registry) {
    let functions = [
        ("has_table_privilege has_sequence_privilege", Subject::Table),
        ("has_any_column_privilege", Subject::AnyColumn),
        ("has_column_privilege", Subject::Column),
        ("has_schema_privilege", Subject::Schema),
        ("has_database_privilege", Subject::Database),
        ("pg_has_role", Subject::Role),
        ("has_function_privilege", Subject::Function),
        ("has_type_privilege", Subject::Type),
        ("has_language_privilege", Subject::Language),
        ("has_tablespace_privilege", Subject::Tablespace),
    ];
    for (name, subject) in functions {
        let columns: &[&str] = if subject == Subject::Column { &["text, ", "int2, "] } else { &[""] };
        for (role, object, column) in iproduct!(["", "name, ", "oid, "], ["text", "oid"], columns) {
            let signature = format!("{name}({role}{object}, {column}text) -> bool");
            registry.function(&signature, move |call| answer(call, subject, !role.is_empty())).stable();
        }
    }
    registry
        .function("acldefault(\"char\", oid) -> text[]", |call| {
            let view = viewpoint(call)?;
            call.map2(|kind: &str, owner: i64| default_acl(view, kind, owner as Oid))
        })
        .stable();
}

fn default_acl(view: &Viewpoint, letter: &str, owner: Oid) -> Vec<String> {
    let (kind, grants) = match letter {
        "r" => (ObjectKind::Table, Acl::default()),
        "s" => (ObjectKind::Sequence, Acl::default()),
        "n" => (ObjectKind::Schema, Acl::default()),
        "d" => (ObjectKind::Database, drumlin_catalog::Database::new(0, String::new(), owner).acl),
        _ => return Vec::new(),
    };
    acl::items(&grants, owner, kind).map(|item| view.acl_item(&item)).collect()
}

fn key<'a>(call: &Call<'a>, argument: usize, row: usize) -> Result<Key<'a>> {
    Ok(match call.arg_type(argument) {
        ty if ty.is_string() => Key::Name(call.column::<&str>(argument)?.get(row)),
        drumlin_types::Type::SmallInt => Key::Number(call.column::<i16>(argument)?.get(row).into()),
        _ => Key::Number(call.column::<i64>(argument)?.get(row)),
    })
}

fn answer(call: &Call, subject: Subject, names_role: bool) -> Result<ArrayRef> {
    let (view, first) = (viewpoint(call)?, usize::from(names_role));
    let wanted = call.column::<&str>(call.arity() - 1)?;
    call.map_rows(|row| {
        let role = match names_role.then(|| key(call, 0, row)).transpose()? {
            None => view.authority.role,
            Some(Key::Name("public")) => PUBLIC,
            Some(role) => role_oid(view, role)?,
        };
        let question = Question {
            view,
            authority: Authority::new(&view.catalog, view.database, role),
            object: key(call, first, row)?,
            column: (subject == Subject::Column).then(|| key(call, first + 1, row)).transpose()?,
        };
        let mut has_any = Some(false);
        for privilege in wanted.get(row).split(',') {
            let has = question.answer(subject, &privilege.trim().to_ascii_uppercase())?;
            has_any = has_any.zip(has).map(|(earlier, this)| earlier || this);
        }
        Result::Ok(has_any)
    })
}

fn role_oid(view: &Viewpoint, role: Key) -> Result<Oid> {
    match role {
        Key::Name(name) => view.find_role(name),
        Key::Number(oid) => Ok(oid as Oid),
    }
}

struct Question<'a> {
    view: &'a Viewpoint,
    authority: Authority,
    object: Key<'a>,
    column: Option<Key<'a>>,
}

impl Question<'_> {
    /// `None` if no object has the OID.
    fn answer(&self, subject: Subject, text: &str) -> Result<Option<bool>> {
        let (view, authority) = (self.view, &self.authority);
        let (name, with_option) = text
            .strip_suffix(" WITH GRANT OPTION")
            .or(text.strip_suffix(" WITH ADMIN OPTION").filter(|_| subject == Subject::Role))
            .map_or((text, false), |name| (name, true));
        let unknown = || error!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{text}\"");
        let holds = |held: Privileges, acl: &Acl, owner: Oid, kind: ObjectKind| {
            let wanted =
                Privileges::named(name).filter(|wanted| Privileges::all(kind).contains(*wanted)).ok_or_else(unknown)?;
            Result::Ok(if with_option { authority.grant_options(acl, owner, kind).1 } else { held }.contains(wanted))
        };
        match (subject, self.object) {
            (Subject::Table | Subject::AnyColumn | Subject::Column, object) => {
                let class = match object {
                    Key::Name(name) => Some(view.find_class(name)?),
                    Key::Number(oid) => view.class(oid as Oid),
                };
                let Some(table) = class.map(|class| class.relation()) else { return Ok(None) };
                let columns: Vec<_> = match self.column {
                    Some(Key::Name(name)) => vec![&table.columns[table.position(name)?]],
                    Some(Key::Number(number)) => match table.column_numbered(number as i16) {
                        Some(column) => vec![column],
                        None => return Ok(None),
                    },
                    None => table.columns.iter().filter(|_| subject == Subject::AnyColumn).collect(),
                };
                let held =
                    columns.iter().fold(authority.on_relation(table), |all, one| all | authority.on_column(table, one));
                let kind = if name == "USAGE" { table.object_kind() } else { ObjectKind::Table };
                holds(held, &table.acl, table.owner, kind).map(Some)
            }
            (Subject::Schema, object) => {
                let oid = match object {
                    Key::Name(name) => view.find_schema(name)?,
                    Key::Number(oid) => oid as Oid,
                };
                let schema = view.schemas().find(|schema| schema.oid == oid);
                schema
                    .map(|schema| holds(authority.on_schema(&schema), &schema.acl, schema.owner, ObjectKind::Schema))
                    .transpose()
            }
            (Subject::Database, object) => {
                let database = match object {
                    Key::Name(name) => Some(view.catalog.require_database(name)?),
                    Key::Number(oid) => view.catalog.database(oid as Oid),
                };
                database
                    .map(|found| holds(authority.on_database(found), &found.acl, found.owner, ObjectKind::Database))
                    .transpose()
            }
            (Subject::Role, object) => {
                let role = role_oid(view, object)?;
                let reaches = view.catalog.groups_of(authority.role, |_, _| true);
                let members = reaches.iter().filter_map(|member| view.catalog.role(*member));
                let is_admin =
                    members.flat_map(|member| &member.member_of).any(|found| found.role == role && found.admin);
                let has = match name {
                    "MEMBER" | "USAGE" | "SET" if with_option => is_admin,
                    "MEMBER" => reaches.contains(&role) || authority.acts_as(role),
                    "USAGE" => authority.acts_as(role),
                    "SET" => view.catalog.may_become(authority.role, role),
                    _ => return Err(unknown()),
                };
                Ok(Some(has || authority.is_superuser))
            }
            (Subject::Function | Subject::Type | Subject::Language | Subject::Tablespace, _) => {
                let exists = self.builtin_exists(subject)?;
                match (subject, name) {
                    (Subject::Function, "EXECUTE")
                    | (Subject::Type | Subject::Language, "USAGE")
                    | (Subject::Tablespace, "CREATE") => Ok(exists.then_some(!with_option || authority.is_superuser)),
                    _ => Err(unknown()),
                }
            }
        }
    }

    /// An unknown name is an error.
    fn builtin_exists(&self, subject: Subject) -> Result<bool> {
        let name = match self.object {
            Key::Number(oid) => return Ok(subject != Subject::Function || procedure(oid as Oid).is_some()),
            Key::Name(name) => name,
        };
        match subject {
            Subject::Function if !name.contains('(') => {
                bail!(INVALID_TEXT_REPRESENTATION, "expected a left parenthesis")
            }
            Subject::Function => self.view.oid(RegKind::Procedure, name).map(|_| true),
            // A table's name is also that of its rows' type.
            Subject::Type if self.view.find_class(name).is_err() => self.view.oid(RegKind::Type, name).map(|_| true),
            Subject::Language if !matches!(name, "internal" | "c" | "sql" | "plpgsql") => {
                bail!(UNDEFINED_OBJECT, "language \"{name}\" does not exist")
            }
            Subject::Tablespace if !matches!(name, "pg_default" | "pg_global") => {
                bail!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist")
            }
            _ => Ok(true),
        }
    }
}
