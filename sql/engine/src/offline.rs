//! Work on a data folder that no server has open.

use std::path::Path;

use drumlin_catalog::{Catalog, Role, ScramVerifier, save};
use drumlin_scan::store_error;
use drumlin_store::{CheckReport, Options, Store};
use drumlin_types::{Result, bail, error};

use crate::bootstrap::new_password;

/// Reads every file, and changes nothing.
pub fn check_folder(folder: &Path) -> Result<CheckReport> {
    drumlin_store::check(folder, &Options::default().resources).map_err(store_error)
}

/// Lets `user` log in with `password`. Without one, it makes one and gives it.
pub fn reset_password(folder: &Path, user: &str, password: Option<String>) -> Result<Option<String>> {
    if !Store::exists(folder).map_err(store_error)? {
        bail!(UNDEFINED_FILE, "\"{}\" is not a Drumlin data folder", folder.display());
    }
    let store = Store::open(folder, Options::default()).map_err(store_error)?;
    let mut transaction = store.begin();
    let catalog = Catalog::load(&transaction.metadata(), None)?;
    let role = catalog.role_named(user).ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{user}\" does not exist"))?;
    let mut generated = None;
    let password = Some(ScramVerifier::new(password.as_ref().unwrap_or_else(|| generated.insert(new_password())))?);
    save(&mut transaction, Role { password, login: true, valid_until: None, ..Role::clone(role) })?;
    transaction.commit_blocking().map_err(store_error)?;
    store.close().map_err(store_error)?;
    Ok(generated)
}
