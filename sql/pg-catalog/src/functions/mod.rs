//! The functions that read the catalog.

mod describe;
mod privileges;
mod server;
mod sets;

use std::sync::LazyLock;

use drumlin_catalog::Oid;
use drumlin_functions::{Call, Output, Registry};
use drumlin_types::Result;

use crate::Viewpoint;

/// Every function that a query can call: the built-in ones, and those that read the catalog.
pub fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let mut registry = Registry::builtin().clone();
        describe::register(&mut registry);
        privileges::register(&mut registry);
        server::register(&mut registry);
        sets::register(&mut registry);
        registry
    });
    &REGISTRY
}

fn viewpoint<'a>(call: &Call<'a>) -> Result<&'a Viewpoint> {
    Viewpoint::of(call.context())
}

/// Declares a function of the OID that is its first argument. Any others only ask for a layout of the text.
fn of_oid<R: Output + 'static>(registry: &mut Registry, signature: &str, compute: fn(&Viewpoint, Oid) -> R) {
    let kernel = move |call: &Call| {
        let view = viewpoint(call)?;
        call.map1(|oid: i64| compute(view, oid as Oid))
    };
    registry.function(signature, kernel).stable();
}

/// Declares a function whose arguments, if it has any, do not matter.
fn of_nothing<R: Output + 'static>(registry: &mut Registry, signature: &str, compute: fn(&Viewpoint) -> R) {
    let kernel = move |call: &Call| {
        let view = viewpoint(call)?;
        call.map_rows(|_| compute(view))
    };
    registry.function(signature, kernel).stable();
}
