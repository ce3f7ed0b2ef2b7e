//! What functions such as `current_setting` and `nextval` ask of their session.

use std::any::Any;
use std::sync::Arc;

use drumlin_catalog::{Privileges, Relation};
use drumlin_functions::{AdvisoryRequest, SessionHooks};
use drumlin_syntax::parse_name;
use drumlin_types::{Result, error};

use crate::namespace::{permission_denied, undefined_table};
use crate::scope::Scope;
use crate::write::sequence;

impl Scope {
    /// A sequence by its name or its OID, if the role has any one of `privileges` on it.
    fn sequence(&self, text: &str, privileges: Privileges) -> Result<Arc<Relation>> {
        let relation = match text.parse() {
            Ok(oid) => {
                let is_here = |relation: &&Arc<Relation>| {
                    self.catalog.schema(relation.schema).is_some_and(|schema| schema.database == self.database)
                };
                self.catalog
                    .relation(oid)
                    .filter(is_here)
                    .cloned()
                    .ok_or_else(|| undefined_table(&[text.to_owned()]))?
            }
            Err(_) => self.relation(&parse_name(text)?)?,
        };
        let held = self.authority.on_relation(&relation) | self.held_through_identity(&relation)?;
        if (held & privileges).is_empty() { Err(permission_denied("sequence", &relation.name)) } else { Ok(relation) }
    }

    /// Whoever may insert into an identity column may draw its values.
    fn held_through_identity(&self, sequence: &Relation) -> Result<Privileges> {
        let may_insert = sequence.sequence()?.owned_by.and_then(|(table, number)| {
            let table = self.catalog.relation(table)?;
            let may_write = |column| {
                !(self.authority.on_column(table, column) & (Privileges::INSERT | Privileges::UPDATE)).is_empty()
            };
            Some(table.column_numbered(number)?.is_identity() && table.columns.iter().any(may_write))
        });
        Ok(if may_insert == Some(true) { Privileges::USAGE } else { Privileges::NONE })
    }
}

impl SessionHooks for Scope {
    fn setting(&self, name: &str) -> Option<String> {
        // A statement sees what its own `set_config` did, unless it has a SETTINGS clause.
        let settings =
            if self.settings.is_for_one_statement { self.settings.clone() } else { self.session.current_settings() };
        settings.show(&self.catalog, &name.to_ascii_lowercase())
    }

    fn set_setting(&self, name: &str, value: Option<&str>, local: bool) -> Result<String> {
        let (name, mut settings) = (name.to_ascii_lowercase(), self.session.settings.lock());
        settings.set(&self.catalog, &name, value, local)?;
        Ok(settings.current().show(&self.catalog, &name).unwrap_or_default())
    }

    fn search_path(&self) -> Vec<String> {
        self.path.explicit().iter().map(|schema| schema.name().to_owned()).collect()
    }

    fn advisory_lock(&self, request: AdvisoryRequest) -> Result<bool> {
        self.request_advisory_lock(request)
    }

    fn blocking_pids(&self, pid: i32) -> Vec<i32> {
        self.server.store.blockers_of(pid)
    }

    fn next_values(&self, sequence: &str, count: usize) -> Result<Vec<i64>> {
        let relation = self.sequence(sequence, Privileges::USAGE | Privileges::UPDATE)?;
        self.require_writable_relation("nextval()", relation.oid)?;
        let values = sequence::next_values(&self.server.store, &relation, count)?;
        if let Some(last) = values.last() {
            let mut drawn = self.session.sequences.lock();
            drawn.current.insert(relation.oid, *last);
            (drawn.last_sequence, drawn.is_unlogged) = (Some(relation.oid), true);
        }
        Ok(values)
    }

    fn current_value(&self, sequence: Option<&str>) -> Result<i64> {
        let relation = sequence.map(|name| self.sequence(name, Privileges::USAGE | Privileges::SELECT)).transpose()?;
        let drawn = self.session.sequences.lock();
        let last = drawn.last_sequence.filter(|last| self.catalog.relation(*last).is_some());
        let oid = relation.as_ref().map(|relation| relation.oid).or(last);
        oid.and_then(|oid| drawn.current.get(&oid)).copied().ok_or_else(|| {
            let what =
                relation.map_or("lastval".to_owned(), |relation| format!("currval of sequence \"{}\"", relation.name));
            error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{what} is not yet defined in this session")
        })
    }

    fn set_value(&self, sequence: &str, value: i64, called: bool) -> Result<()> {
        let relation = self.sequence(sequence, Privileges::UPDATE)?;
        self.require_writable_relation("setval()", relation.oid)?;
        sequence::set_value(&self.server.store, &relation, value, called)?;
        let mut drawn = self.session.sequences.lock();
        drawn.current.extend(called.then_some((relation.oid, value)));
        drawn.is_unlogged = true;
        Ok(())
    }

    fn check_cancelled(&self) -> Result<()> {
        self.activity.check_deadline()
    }

    fn catalog(&self) -> Option<&dyn Any> {
        Some(self.viewpoint().as_ref())
    }
}
