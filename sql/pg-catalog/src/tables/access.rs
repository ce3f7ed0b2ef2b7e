//! Databases, schemas and roles, and the comments on everything.

use std::sync::Arc;

use drumlin_catalog::{FIRST_SUPERUSER, Oid, Role, Schema};
use drumlin_syntax::{ObjectKind, Options};
use itertools::Itertools;

use crate::builtin::class_oid;
use crate::definitions::constraints;
use crate::{Rows, Viewpoint, row};

const DEFAULT_TABLESPACE: Oid = 1663;
const HIDDEN_PASSWORD: &str = "********";
pub(crate) const UTF8: i32 = 6;

pub(super) fn namespaces(view: &Viewpoint, rows: &mut Rows) {
    for schema in view.schemas() {
        let acl = || view.acl(&schema.acl, schema.owner, ObjectKind::Schema);
        row!(rows, oid: schema.oid, nspname: &schema.name, nspowner: schema.owner, nspacl: acl());
    }
}

/// pg_dump writes only the grants that differ from these, so they are the present ones of all that it cannot create.
pub(super) fn initial_privileges(view: &Viewpoint, rows: &mut Rows) {
    let is_given = |schema: &Arc<Schema>| schema.attachment.is_some() || view.catalog.schema(schema.oid).is_none();
    let [namespace, class] = ["pg_namespace", "pg_class"].map(class_oid);
    let schemas = view.schemas().filter(is_given);
    let schemas =
        schemas.map(|schema| (namespace, schema.oid, view.acl(&schema.acl, schema.owner, ObjectKind::Schema)));
    let relations = view.relations().filter(|relation| !view.is_stored(relation));
    let relations = relations.map(|found| (class, found.oid, view.acl(&found.acl, found.owner, found.object_kind())));
    for (catalog, oid, acl) in schemas.chain(relations).filter(|(.., acl)| acl.is_some()) {
        row!(rows, objoid: oid, classoid: catalog, privtype: 'i', initprivs: acl);
    }
}

pub(super) fn databases(view: &Viewpoint, rows: &mut Rows) {
    for database in view.catalog.databases() {
        let initial = drumlin_catalog::Database::new(database.oid, String::new(), database.owner).acl;
        row!(rows,
            oid: database.oid, datname: &database.name, datdba: database.owner, encoding: UTF8, datlocprovider: 'c',
            datallowconn: true, datconnlimit: connection_limit(database.connection_limit),
            dattablespace: DEFAULT_TABLESPACE, datcollate: "C", datctype: "C.UTF-8",
            datacl: (database.acl != initial).then(|| {
                let items = crate::acl::items(&database.acl, database.owner, ObjectKind::Database);
                items.map(|item| view.acl_item(&item)).collect_vec()
            }),
        );
    }
}

pub(super) fn tablespaces(rows: &mut Rows) {
    row!(rows, oid: DEFAULT_TABLESPACE, spcname: "pg_default", spcowner: FIRST_SUPERUSER);
}

fn connection_limit(limit: Option<u32>) -> i64 {
    limit.map_or(-1, i64::from)
}

fn password(role: &Role, is_shown: bool) -> Option<String> {
    if is_shown { role.password.as_ref().map(|verifier| verifier.to_text()) } else { Some(HIDDEN_PASSWORD.to_owned()) }
}

fn settings(settings: &Options) -> Option<Vec<String>> {
    (!settings.is_empty()).then(|| settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
}

pub(super) fn roles(view: &Viewpoint, rows: &mut Rows, with_passwords: bool) {
    for role in view.catalog.roles() {
        row!(rows,
            oid: role.oid, rolname: &role.name, rolsuper: role.superuser, rolinherit: role.inherit,
            rolcreaterole: role.create_role, rolcreatedb: role.create_database, rolcanlogin: role.login,
            rolreplication: role.replication, rolbypassrls: role.bypass_row_security,
            rolconnlimit: connection_limit(role.connection_limit), rolpassword: password(role, with_passwords),
            rolvaliduntil: role.valid_until, rolconfig: settings(&role.settings),
        );
    }
}

pub(super) fn users(view: &Viewpoint, rows: &mut Rows, with_passwords: bool) {
    for role in view.catalog.roles().filter(|role| role.login) {
        row!(rows,
            usename: &role.name, usesysid: role.oid, usecreatedb: role.create_database, usesuper: role.superuser,
            userepl: role.replication, usebypassrls: role.bypass_row_security, passwd: password(role, with_passwords),
            valuntil: role.valid_until, useconfig: settings(&role.settings),
        );
    }
}

pub(super) fn groups(view: &Viewpoint, rows: &mut Rows) {
    for group in view.catalog.roles().filter(|role| !role.login) {
        let members = view.catalog.roles().filter(|role| role.member_of.iter().any(|found| found.role == group.oid));
        row!(rows, groname: &group.name, grosysid: group.oid, grolist: members.map(|role| role.oid).collect_vec());
    }
}

pub(super) fn memberships(view: &Viewpoint, rows: &mut Rows) {
    let all = view.catalog.roles().flat_map(|member| member.member_of.iter().map(move |found| (member, found)));
    for (number, (member, membership)) in all.enumerate() {
        // A membership outlasts its grantor's right to grant it, and pg_dumpall fails on a grantor without that right.
        let grantor = view.catalog.role(membership.grantor).filter(|grantor| grantor.administers(membership.role));
        row!(rows,
            oid: number + 1, roleid: membership.role, member: member.oid,
            grantor: grantor.map_or(FIRST_SUPERUSER, |grantor| grantor.oid),
            admin_option: membership.admin, inherit_option: member.inherit && membership.usable,
            set_option: membership.usable,
        );
    }
}

pub(super) fn role_settings(view: &Viewpoint, rows: &mut Rows) {
    let of_roles = view.catalog.roles().map(|role| (0, role.oid, &role.settings));
    let of_databases = view.catalog.databases().map(|database| (database.oid, 0, &database.settings));
    for (database, role, options) in of_roles.chain(of_databases).filter(|(.., options)| !options.is_empty()) {
        row!(rows, setdatabase: database, setrole: role, setconfig: settings(options));
    }
}

pub(super) fn default_privileges(view: &Viewpoint, rows: &mut Rows) {
    let all = view.catalog.database(view.database).into_iter().flat_map(|database| &database.default_privileges);
    for (number, defaults) in all.enumerate() {
        row!(rows,
            oid: number + 1, defaclrole: defaults.creator, defaclnamespace: defaults.schema,
            defaclobjtype: match defaults.kind {
                ObjectKind::Schema => 'n',
                ObjectKind::Sequence => 'S',
                _ => 'r',
            },
            defaclacl: match defaults.schema {
                Some(_) => view.grants(&defaults.acl),
                None => view.acl(&defaults.acl, defaults.creator, defaults.kind),
            },
        );
    }
}

pub(super) struct Comment {
    /// The OID of the catalog that lists the object.
    pub class: Oid,
    pub object: Oid,
    /// 0 unless it is on a column.
    pub column: i16,
    pub text: String,
}

fn comment(class: Oid, object: Oid, column: i16, text: Option<&String>) -> Option<Comment> {
    Some(Comment { class, object, column, text: text?.clone() })
}

pub(super) fn comments(view: &Viewpoint) -> Vec<Comment> {
    let [class, namespace, constraint] = ["pg_class", "pg_namespace", "pg_constraint"].map(class_oid);
    let mut comments =
        Vec::from_iter(view.schemas().filter_map(|schema| comment(namespace, schema.oid, 0, schema.comment.as_ref())));
    for relation in view.stored_relations() {
        comments.extend(comment(class, relation.oid, 0, relation.comment.as_ref()));
        comments.extend(
            relation
                .columns
                .iter()
                .filter_map(|column| comment(class, relation.oid, column.number, column.comment.as_ref())),
        );
        comments
            .extend(relation.indexes().iter().filter_map(|index| comment(class, index.oid, 0, index.comment.as_ref())));
        comments.extend(constraints(relation).filter_map(|found| comment(constraint, found.oid, 0, found.comment())));
    }
    comments
}

/// The comments on objects that belong to no one database.
pub(super) fn shared_comments(view: &Viewpoint) -> Vec<Comment> {
    let [database, role] = ["pg_database", "pg_authid"].map(class_oid);
    let of_databases =
        view.catalog.databases().filter_map(|found| comment(database, found.oid, 0, found.comment.as_ref()));
    of_databases
        .chain(view.catalog.roles().filter_map(|found| comment(role, found.oid, 0, found.comment.as_ref())))
        .collect()
}

pub(super) fn descriptions(comments: Vec<Comment>, rows: &mut Rows) {
    for comment in comments {
        row!(rows, objoid: comment.object, classoid: comment.class, objsubid: comment.column, description: comment.text);
    }
}
