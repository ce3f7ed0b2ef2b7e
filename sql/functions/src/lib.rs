//! Functions, operators and aggregates, with PostgreSQL's meaning, and ClickHouse's on the same kernels.
//!
//! The binder hands over [`Typed`] expressions and gets typed expressions back, so DataFusion never has to coerce.
//!
//! - [`Registry`] holds the overloads. Each is declared by a [`Signature`] and either a kernel or a rewrite into other
//!   calls. `resolve` picks among them by PostgreSQL's rules.
//! - A kernel is a function from a [`Call`] to an array. [`Call::map1`] and its kin turn a closure over one row into a
//!   loop that skips NULLs and reads constants in place.
//! - [`cast()`], [`key`], [`in_list`], [`array()`], [`subscript`] and the like build what SQL has syntax for.
//! - `aggregate` builds every aggregate from a few running states, and `window` runs those over frames.
//! - [`hint`] and [`text_query`] tell the scan what it may assume about a function.
//! - The remaining modules are families of functions, each with a `register`.

mod aggregate;
mod arithmetic;
mod array;
mod call;
mod cast;
mod choose;
mod compare;
mod composite;
mod conditional;
mod context;
mod conversion;
mod curve;
mod datetime;
mod inet;
mod json;
mod locks;
mod math;
mod prepared;
mod range;
mod regex;
mod registry;
mod repeats;
mod resolve;
mod row;
mod session;
mod signature;
mod string;
mod typed;
mod udf;
mod uuid;
mod window;

pub use aggregate::{AggregateCall, SortKey};
pub use array::{Lambda, Quantifier, Subscript, array, quantified, subscript};
pub use call::{Call, Column};
pub use cast::{cast, key, unify};
pub use compare::{in_list, is_distinct_from};
pub use composite::{field, row};
pub use context::{QueryContext, SessionHooks};
pub use datetime::cast_to_interval;
pub use locks::{AdvisoryLock, AdvisoryRequest};
pub use registry::{Arguments, Kind, Overload, Registry, operator, scalar};
pub use row::{Input, ListShape, Output};
pub use signature::{Parameter, Pattern, Signature};
pub use string::quote_identifier;
pub use typed::{Typed, unpack};
pub use udf::{Function, Hint, ZoneSource, hint, is_strict, text_query};
pub use window::{Exclude, Frame, FrameBound, FrameUnits, Window, with_window_session};

fn register_families(r: &mut Registry) {
    compare::register(r);
    arithmetic::register(r);
    math::register(r);
    datetime::register(r);
    json::register(r);
    conditional::register(r);
    conversion::register(r);
    string::register(r);
    regex::register(r);
    array::register(r);
    composite::register(r);
    curve::register(r);
    inet::register(r);
    range::register(r);
    uuid::register(r);
    session::register(r);
    window::register(r);
    aggregate::register(r);
}
