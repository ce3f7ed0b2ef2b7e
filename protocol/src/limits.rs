//! What one client, or all of them together, may take.

use std::num::NonZeroUsize;
use std::time::Duration;

/// Sessions at once, unless the operator says otherwise. One more is refused with 53300.
pub const DEFAULT_CONNECTIONS_MAX: NonZeroUsize = NonZeroUsize::new(500).unwrap();

/// Clients that have connected but not yet logged in. Further ones wait in the listen queue.
pub(crate) const LOGINS_MAX: usize = 256;

/// From the first byte to the end of authentication. After that the socket is closed.
pub(crate) const LOGIN_TIME_MAX: Duration = Duration::from_secs(20);

/// One message of a client that has logged in: a statement, its parameters or a piece of COPY data.
/// A larger one ends the connection with 54000.
pub(crate) const MESSAGE_BYTES_MAX: usize = 256 << 20;

/// One row of a result, which is also PostgreSQL's limit.
pub(crate) const ROW_BYTES_MAX: usize = 1 << 30;

/// Open portals of one session. One more is refused with 54000.
pub(crate) const PORTALS_MAX: usize = 10_000;

/// How long a client may take no byte of a reply before it counts as gone.
pub(crate) const STALL_TIME_MAX: Duration = Duration::from_secs(600);

/// How long a connection that is being closed may take to receive its last error.
pub(crate) const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
