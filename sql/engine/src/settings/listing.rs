//! The rows of `pg_settings`.

use drumlin_catalog::Catalog;
use drumlin_pg_catalog::{Rows, row};
use itertools::Itertools;

use super::definitions::Kind;
use super::values::read_quantity;
use super::{DEFINITIONS, SessionSettings};

impl SessionSettings {
    pub fn list(&self, catalog: &Catalog, rows: &mut Rows) {
        let listed = DEFINITIONS.iter().filter(|definition| !matches!(definition.kind, Kind::Role));
        for (name, definition) in listed.map(|one| (one.name.to_ascii_lowercase(), one)).sorted_by(|a, b| a.0.cmp(&b.0))
        {
            // Unlike SHOW, this table counts in the setting's own unit.
            let plain = |text: String| match definition.kind {
                Kind::Number { units: units @ [_, ..], .. } => {
                    read_quantity(&text, units).map(|count| count.to_string())
                }
                _ => Some(text),
            };
            let [current, initial] = [self.current(), &self.initial].map(|settings| settings.show(catalog, &name));
            row!(rows,
                name: definition.name, setting: current.clone().and_then(plain), reset_val: initial.clone().and_then(plain),
                boot_val: plain(definition.default.to_owned()), short_desc: definition.description, pending_restart: false,
                category: "Client Connection Defaults", context: "user", vartype: "string",
                source: match (current == initial, self.initial.texts.contains_key(&name)) {
                    (false, _) => "session",
                    (true, true) => "client",
                    (true, false) => "default",
                },
            );
            match definition.kind {
                Kind::ReadOnly => row!(rows, + category: "Preset Options", context: "internal", source: "default"),
                Kind::Bool => row!(rows, + vartype: "bool"),
                Kind::Choice { supported, .. } => row!(rows, + vartype: "enum", enumvals: supported.to_vec()),
                Kind::Number { min, max, units } => row!(rows, +
                    vartype: "integer", min_val: min.to_string(), max_val: max.to_string(),
                    unit: units.iter().find(|(_, size)| *size == 1.0).map(|(unit, _)| *unit),
                ),
                _ => {}
            }
        }
    }
}
