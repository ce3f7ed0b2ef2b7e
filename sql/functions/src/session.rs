//! Functions of the session: who and where it is, its settings and its sequences.

use std::time::{Duration, Instant};

use drumlin_types::{RegKind, Result, Type, error};

use crate::{Call, Function, Registry, Typed, scalar};

/// How often a sleep looks whether its statement was cancelled.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) fn register(r: &mut Registry) {
    r.function("version() -> text", |c| {
        let release = c.context().hooks.setting("server_version").unwrap_or_default();
        let release = release.split(' ').next().unwrap_or_default();
        let (version, arch, os) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH, std::env::consts::OS);
        c.map_rows(|_| format!("PostgreSQL {release} (Drumlin {version}) on {arch}-{os}, {}-bit", usize::BITS))
    })
    .stable();
    r.function("current_user current_role user currentUser() -> name", |c| {
        c.map_rows(|_| c.context().current_user.as_str())
    })
    .stable();
    r.function("session_user() -> name", |c| c.map_rows(|_| c.context().session_user.as_str())).stable();
    r.function("current_database current_catalog currentDatabase() -> name", |c| {
        c.map_rows(|_| c.context().database.as_str())
    })
    .stable();
    r.function("current_schema() -> name", |c| c.map_rows(|_| c.context().hooks.search_path().into_iter().next()))
        .stable();
    r.function("current_schemas(bool) -> name[]", |c| {
        c.map1(|with_implicit: bool| {
            let mut path = c.context().hooks.search_path();
            if with_implicit && !path.iter().any(|schema| schema == "pg_catalog") {
                path.insert(0, "pg_catalog".into());
            }
            path
        })
    })
    .stable();
    r.function("pg_backend_pid() -> int4", |c| c.map_rows(|_| c.context().backend_pid)).stable();
    r.rewrite("pg_typeof(any) -> regtype", |args| {
        Ok(Typed::int8(args[0].ty.oid().into()).relabel(Type::Reg(RegKind::Type)))
    });

    r.function("current_setting(text, missing_ok bool = false) -> text", |c| {
        c.map2(|name: &str, missing_ok: bool| match c.context().hooks.setting(name) {
            None if !missing_ok => Err(error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")),
            value => Ok(value),
        })
    })
    .stable();
    r.function("set_config(text, text, bool) -> text", |c| {
        c.map3(|name: &str, value: Option<&str>, is_local: Option<bool>| {
            c.context().hooks.set_setting(name, value, is_local == Some(true))
        })
    })
    .volatile()
    .called_on_null();

    r.function("pg_sleep(float8) -> void", |c| c.map1(|seconds: f64| sleep(c, seconds).map(|()| ""))).volatile();
    r.rewrite("pg_sleep_for(interval) -> void", |mut args| {
        scalar("pg_sleep", [scalar("date_part", [Typed::text("epoch"), args.remove(0)])?])
    });
    r.rewrite("pg_sleep_until(timestamptz) -> void", |mut args| {
        scalar("pg_sleep_for", [crate::operator("-", [args.remove(0), scalar("clock_timestamp", [])?])?])
    });
    r.function("sleepEachRow(float8) -> UInt8", |c| c.map1(|seconds: f64| sleep(c, seconds).map(|()| 0i16))).volatile();
    r.rewrite("throwIf(any, text = 'Value passed to throwIf is non-zero') -> UInt8", |mut args| {
        args[0] = Typed::new(args[0].clone().into_condition()?, Type::Bool);
        let throw = Function::new("throwIf", |c| {
            c.map2(|fails: bool, message: &str| if fails { Err(error!(DATA_EXCEPTION, "{message}")) } else { Ok(0i16) })
        });
        Ok(throw.call(args, Type::UInt8))
    });
    register_sequences(r);
    crate::locks::register(r);
}

fn register_sequences(r: &mut Registry) {
    r.function("nextval(text) -> int8", |c| {
        let hooks = &c.context().hooks;
        let Some(sequence) = c.constant::<&str>(0)? else {
            return c.map1(|sequence: &str| Ok(hooks.next_values(sequence, 1)?.pop()));
        };
        let mut values = hooks.next_values(sequence, c.rows())?.into_iter();
        c.map_rows(|_| values.next())
    })
    .volatile();
    r.function("currval(text) -> int8", |c| c.map1(|sequence: &str| c.context().hooks.current_value(Some(sequence))))
        .volatile();
    r.function("lastval() -> int8", |c| c.map_rows(|_| c.context().hooks.current_value(None))).volatile();
    r.function("setval(text, int8, bool = true) -> int8", |c| {
        c.map3(|sequence: &str, value: i64, called: bool| {
            c.context().hooks.set_value(sequence, value, called).map(|()| value)
        })
    })
    .volatile();
    for (name, others) in [("nextval", ""), ("currval", ""), ("setval", ", int8, bool = true")] {
        r.rewrite(&format!("{name}(regclass{others}) -> int8"), move |mut args| {
            args[0] = args[0].clone().cast_to(&Type::Text)?;
            scalar(name, args)
        });
    }
}

fn sleep(c: &Call, seconds: f64) -> Result<()> {
    let (start, length) = (Instant::now(), Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX));
    while let Some(left) = length.checked_sub(start.elapsed()) {
        c.context().hooks.check_cancelled()?;
        std::thread::sleep(left.min(CANCEL_POLL_INTERVAL));
    }
    Ok(())
}
