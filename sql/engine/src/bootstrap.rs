//! What happens to the metadata before the first session starts.

use std::collections::HashSet;
use std::sync::Arc;

use drumlin_catalog::{
    Catalog, Database, FIRST_DATABASE, FIRST_PUBLIC_SCHEMA, FIRST_SUPERUSER, MONITOR, Membership, PREDEFINED_ROLES,
    READ_ALL_STATS, Role, Schema, ScramVerifier, remove, save,
};
use drumlin_scan::store_error;
use drumlin_store::{Store, Transaction};
use drumlin_types::Result;
use rand::distr::{Alphanumeric, SampleString};

use crate::ddl::erase_relation;

const LOGIN_SECRET_KEY: &[u8] = b"login_secret";
const PASSWORD_LENGTH: usize = 24;

/// Fills a new folder, or clears an old one of temporary tables and of the counters of sequences that were rolled
/// back. Gives the folder's secret, and the password of `postgres` if one had to be made.
pub(crate) fn prepare(store: &Store, password: Option<String>) -> Result<(Arc<[u8]>, Option<String>)> {
    let mut transaction = store.begin();
    let metadata = transaction.metadata();
    let mut generated = None;
    let secret = match metadata.get(LOGIN_SECRET_KEY) {
        Some(secret) => secret.clone(),
        None => {
            let password = match password.filter(|password| !password.is_empty()) {
                Some(password) => password,
                None => generated.insert(new_password()).clone(),
            };
            create_first_objects(&mut transaction, &password)?;
            let secret: [u8; 32] = rand::random();
            transaction.put(LOGIN_SECRET_KEY.to_vec(), secret.to_vec());
            secret.into()
        }
    };
    let catalog = Catalog::load(&metadata, None)?;
    for schema in
        catalog.databases().flat_map(|database| catalog.schemas(database.oid)).filter(|schema| schema.temporary)
    {
        catalog.relations(schema.oid).for_each(|relation| erase_relation(&mut transaction, relation));
        remove(&mut transaction, schema.oid);
    }
    transaction.commit_blocking().map_err(store_error)?;
    let sequences = catalog.objects().filter_map(|object| catalog.relation(object.oid())?.as_sequence());
    let counters: HashSet<_> = sequences.map(|sequence| sequence.counter).collect();
    store.retain_counters(|id| counters.contains(&id));
    Ok((secret, generated))
}

pub(crate) fn new_password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH)
}

fn create_first_objects(transaction: &mut Transaction, password: &str) -> Result<()> {
    let superuser = Role {
        superuser: true,
        create_database: true,
        create_role: true,
        login: true,
        replication: true,
        bypass_row_security: true,
        password: Some(ScramVerifier::new(password)?),
        ..Role::new(FIRST_SUPERUSER, "postgres".to_owned())
    };
    save(transaction, superuser)?;
    for (oid, name) in PREDEFINED_ROLES {
        let statistics = Membership { role: READ_ALL_STATS, grantor: FIRST_SUPERUSER, admin: false, usable: true };
        let member_of = if *oid == MONITOR { vec![statistics] } else { Vec::new() };
        save(transaction, Role { member_of, ..Role::new(*oid, (*name).to_owned()) })?;
    }
    save(transaction, Database::new(FIRST_DATABASE, "postgres".to_owned(), FIRST_SUPERUSER))?;
    save(transaction, Schema::public(FIRST_PUBLIC_SCHEMA, FIRST_DATABASE))
}
