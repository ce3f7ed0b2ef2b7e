//! What one client, or all of them together, may take.

use std::num::NonZeroUsize;
use std::time::Duration;

/// Sessions at once, unless the operator says otherwise. One more is refused with 53300.
pub const DEFAULT_CONNECTIONS_MAX: NonZeroUsize = NonZeroUsize::new(500).unwrap();

/// Clients that have connected but not yet logged in. Further ones wait in the listen queue.
pub(crate) const LOGINS_MAX: usize = 1024;

/// While others wait there, a login has only this long, so that silent sockets cannot lock clients out.
pub(crate) const CROWDED_LOGIN_TIME_MAX: Duration = Duration::from_secs(2);

/// From the first byte to the end of authentication. After that the socket is closed.
pub(crate) const LOGIN_TIME_MAX: Duration = Duration::from_secs(20);

/// One message of a client that has logged in: a statement, its parameters or a piece of COPY data.
/// A larger one ends the connection with 54000.
pub(crate) const MESSAGE_BYTES_MAX: usize = 256 << 20;

/// One row of a result, which is also PostgreSQL's limit.
pub(crate) const ROW_BYTES_MAX: usize = 1 << 30;

/// Open portals of one session. One more is refused with 54000.
pub(crate) const PORTALS_MAX: usize = 10_000;

/// How long a client may take no byte of a reply, or send none of a message or a COPY that it has begun, before it
/// counts as gone, unless the operator says otherwise.
pub const DEFAULT_STALL_TIME_MAX: Duration = Duration::from_secs(300);

/// How long a statement goes on after its client has closed the connection behind further messages.
pub(crate) const ORPHAN_TIME_MAX: Duration = Duration::from_secs(1);

/// After this much silence the kernel probes whether the client's machine is still there, and gives up on it in the end.
pub(crate) const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
pub(crate) const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// How long a connection that is being closed may take to receive its last error.
pub(crate) const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
