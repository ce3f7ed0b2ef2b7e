//! The wire protocol, message by message.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use drumlin_engine::Engine;
use drumlin_protocol::{DEFAULT_CONNECTIONS_MAX, DEFAULT_STALL_TIME_MAX, Encryption, Options};
use postgres::error::SqlState;
use postgres::{Config, NoTls};
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::{PASSWORD, Server, Sql};

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
pub const ENDLESS: &str = "SELECT count(*) FROM numbers(1000000000000000) WHERE number % 7 = 8";

/// A client that sends exactly the messages that it is told to.
pub struct Wire<S = TcpStream>(pub S);

impl Wire {
    pub fn open(server: &Server) -> Self {
        Self::at(server.port)
    }

    fn at(port: u16) -> Self {
        Self(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    /// `None` if the server declines. The handshake comes with the first message.
    fn encrypted(port: u16, roots: RootCertStore) -> Option<Wire<StreamOwned<ClientConnection, TcpStream>>> {
        let (Wire(mut socket), mut answer) = (Self::at(port), [0]);
        socket.write_all(&TLS_REQUEST).unwrap();
        socket.read_exact(&mut answer).unwrap();
        #[allow(deprecated, reason = "the one provider that is built in will do")]
        let config = Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
        let connection = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        (&answer == b"S").then(|| Wire(StreamOwned::new(connection, socket)))
    }

    pub fn logged_in(server: &Server) -> Self {
        let mut wire = Self::open(server);
        wire.log_in();
        wire
    }
}

impl<S: Read + Write> Wire<S> {
    pub fn send(&mut self, kind: &str, parts: &[&[u8]]) -> &mut Self {
        let body = parts.concat();
        self.0.write_all(&[kind.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), &body].concat()).unwrap();
        self
    }

    fn receive(&mut self) -> Option<(char, Vec<u8>)> {
        let mut header = [0; 5];
        self.0.read_exact(&mut header).ok()?;
        let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
        self.0.read_exact(&mut body).unwrap();
        Some((header[0].into(), body))
    }

    /// The types of the messages up to `last` or the end, with each error's SQLSTATE and each transaction status.
    pub fn replies_until(&mut self, last: char) -> String {
        let mut replies = String::new();
        while let Some((kind, body)) = self.receive() {
            let text = String::from_utf8_lossy(&body);
            replies += &match kind {
                'E' => format!("E({})", text.split('\0').find_map(|field| field.strip_prefix('C')).unwrap()),
                'Z' => format!("Z({text})"),
                _ => kind.to_string(),
            };
            if kind == last {
                break;
            }
        }
        replies
    }

    /// Gives the mechanisms on offer, and the server's challenge.
    fn begin_login(&mut self, user: &str) -> (String, ScramSha256, Vec<u8>) {
        let (_, offer) = self.send("", &[&[0, 3, 0, 0], b"user\0", user.as_bytes(), b"\0\0"]).receive().unwrap();
        let scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        self.send("p", &[b"SCRAM-SHA-256\0", &(scram.message().len() as u32).to_be_bytes(), scram.message()]);
        (String::from_utf8_lossy(&offer[4..]).into(), scram, self.receive().unwrap().1.split_off(4))
    }

    fn log_in(&mut self) -> String {
        let (offer, mut scram, challenge) = self.begin_login("postgres");
        scram.update(&challenge).unwrap();
        assert!(self.send("p", &[scram.message()]).replies_until('Z').ends_with("SKZ(I)"));
        offer
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.send("Q", &[sql.as_bytes(), b"\0"])
    }

    pub fn bind(&mut self, portal: &str, sql: &str) -> &mut Self {
        self.send("P", &[b"\0", sql.as_bytes(), &[0; 3]]).send("B", &[portal.as_bytes(), &[0; 8]])
    }

    pub fn execute(&mut self, portal: &str, rows_max: u32) -> &mut Self {
        self.send("E", &[portal.as_bytes(), b"\0", &rows_max.to_be_bytes()])
    }

    fn sync(&mut self) -> String {
        self.send("S", &[]).ready()
    }

    pub fn ready(&mut self) -> String {
        self.replies_until('Z')
    }
}

fn login_refusal(config: &Config) -> SqlState {
    config.connect(NoTls).err().unwrap().code().unwrap().clone()
}

#[test]
fn an_unknown_user_looks_like_a_wrong_password() {
    let mut server = Server::start();
    assert_eq!(login_refusal(server.config().password("wrong")), SqlState::INVALID_PASSWORD);
    assert_eq!(login_refusal(server.config().user("nobody")), SqlState::INVALID_PASSWORD);
    assert_eq!(login_refusal(server.config().dbname("absent")), SqlState::INVALID_CATALOG_NAME);
    let salt = |server: &Server| {
        let challenge = String::from_utf8(Wire::open(server).begin_login("nobody").2).unwrap();
        challenge.split_once(",s=").unwrap().1.to_owned()
    };
    let before = salt(&server);
    server.restart();
    assert_eq!(salt(&server), before);
}

#[test]
fn simple_queries() {
    let server = Server::start();
    let mut wire = Wire::logged_in(&server);
    assert_eq!(wire.query(" ").ready(), "IZ(I)");
    assert_eq!(wire.query("SELECT 1; SELECT 2 WHERE false").ready(), "TDCTCZ(I)");
    assert_eq!(wire.query("SET application_name = 'x'").ready(), "CSZ(I)");
    assert_eq!(wire.query("BEGIN; DROP TABLE IF EXISTS t; TABLE t; SELECT 1").ready(), "CNCE(42P01)Z(E)");
    assert_eq!(wire.query("ROLLBACK").ready(), "CZ(I)");
    assert_eq!(wire.send("Q", &[b"SELECT '\xff'\0"]).ready(), "E(22021)Z(I)");
}

#[test]
fn portals_are_read_in_steps_and_end_with_their_transaction() {
    let server = Server::start();
    let mut wire = Wire::logged_in(&server);
    wire.query("BEGIN").ready();
    wire.bind("a", "SELECT * FROM numbers(3)").bind("b", "SELECT * FROM numbers(1000000000000)");
    assert_eq!(wire.execute("a", 2).execute("b", 1).sync(), "1212DDsDsZ(T)");
    assert_eq!(wire.execute("a", 2).execute("a", 2).sync(), "DCCZ(T)");
    wire.query("COMMIT").ready();
    assert_eq!(wire.execute("b", 1).sync(), "E(34000)Z(I)");
    assert_eq!(wire.bind("a", "SELECT 1").bind("a", "SELECT 1").sync(), "121E(42P03)Z(I)");
    assert_eq!(wire.bind("", "").send("D", &[b"P\0"]).execute("", 0).send("H", &[]).replies_until('I'), "12nI");
}

#[test]
fn a_pipeline_is_one_transaction_and_skips_to_its_sync() {
    let server = Server::start();
    let mut wire = Wire::logged_in(&server);
    wire.query("CREATE TABLE t (n int)").ready();
    for sql in ["INSERT INTO t VALUES (1)", "SELECT * FROM absent", "INSERT INTO t VALUES (2)"] {
        wire.bind("", sql).execute("", 0);
    }
    wire.send("S", &[]).bind("", "INSERT INTO t VALUES (3)").execute("", 0);
    assert_eq!(wire.sync() + &wire.ready(), "12CE(42P01)Z(I)12CZ(I)");
    assert_eq!(server.connect().text("SELECT * FROM t"), "3");
}

#[test]
fn parameters_and_results_in_binary() {
    let server = Server::start();
    let (text, bytes) = ("é".repeat(2_000_000), vec![0_u8, 255]);
    let sql = "SELECT $1::bigint + 1, $2::text, $3::bytea, $4::float8";
    let row = server.connect().query_one(sql, &[&41_i64, &text, &bytes, &None::<f64>]).unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2), row.get(3)), (42_i64, text, bytes, None::<f64>));
}

#[test]
fn parameter_types_are_inferred_as_in_postgresql() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int, v varchar(5), at timestamptz, tags text[], d numeric(6, 2))");
    for (sql, types) in [
        ("SELECT $1", "text"),
        ("SELECT * FROM t WHERE n = $1 AND v = $2 AND at > $3 LIMIT $4 OFFSET $5", "int4 text timestamptz int8 int8"),
        ("SELECT * FROM t WHERE n = ANY ($1) AND n IN ($2, $3) AND v LIKE $4", "_int4 int4 int4 text"),
        ("SELECT * FROM t WHERE at > now() - $1::interval AND d BETWEEN $2 AND $3", "interval numeric numeric"),
        ("SELECT coalesce($1, n), CASE WHEN $2 THEN $3 ELSE d END, tags[$4] FROM t", "int4 bool numeric int4"),
        ("SELECT date_trunc($1, at), round(d, $2), tags @> $3 FROM t", "text int4 _text"),
        ("INSERT INTO t VALUES ($1, $2, $3, $4, $5)", "int4 varchar timestamptz _text numeric"),
        ("UPDATE t SET d = d + $2 WHERE n = $1", "int4 numeric"),
        ("SELECT * FROM pg_class WHERE oid = $1 AND relname = $2 AND relkind = $3", "oid name char"),
    ] {
        let statement = client.prepare(sql).unwrap();
        assert_eq!(statement.params().iter().map(|ty| ty.name()).collect::<Vec<_>>().join(" "), types, "{sql}");
    }
    assert_eq!(client.prepare("SELECT $2::int").unwrap_err().code(), Some(&SqlState::INDETERMINATE_DATATYPE));
}

#[test]
fn a_rollback_reports_the_settings_that_it_restores() {
    let server = Server::start();
    let mut wire = Wire::logged_in(&server);
    assert_eq!(wire.query("BEGIN; SET timezone = 'Asia/Tokyo'; SET work_mem = 100").ready(), "CCCSZ(T)");
    assert_eq!(wire.query("ROLLBACK").ready(), "CSZ(I)");
    let mut client = server.config().options("-c timezone=CET --search-path=a,\\ b").connect(NoTls).unwrap();
    assert_eq!(
        client.text("RESET ALL; SELECT current_setting('timezone'), current_setting('search_path')"),
        "CET|a, b"
    );
}

#[test]
fn a_client_that_stops_reading_stops_its_query() {
    let server = Server::start();
    let (mut wire, mut watcher) = (Wire::logged_in(&server), server.connect());
    wire.query("SELECT number, repeat('x', 100) FROM numbers(1000000000000)").replies_until('D');
    let mut progress = || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        watcher.number("SELECT result_rows FROM system.processes WHERE pid <> pg_backend_pid()")
    };
    let stalled_at = (0..1000).find_map(|_| Some(progress()).filter(|rows| *rows == progress())).unwrap();
    assert!(stalled_at < 1_000_000, "{stalled_at} rows were made");
    watcher.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
    assert!(wire.ready().ends_with("DE(57014)Z(I)"));
}

#[test]
fn copy_in_and_out() {
    let server = Server::start();
    let mut wire = Wire::logged_in(&server);
    wire.query("CREATE TABLE t (n int)").ready();
    assert_eq!(
        wire.query("COPY t FROM STDIN").send("d", &[b"1\n2"]).send("d", &[b"3\n"]).send("c", &[]).ready(),
        "GCZ(I)"
    );
    assert_eq!(wire.query("COPY t FROM STDIN").send("d", &[b"4\n"]).send("f", &[b"no\0"]).ready(), "GE(57014)Z(I)");
    wire.bind("", "COPY t FROM STDIN").execute("", 0).send("S", &[]).send("d", &[b"x\n"]).send("c", &[]);
    assert_eq!(wire.sync(), "12GE(22P02)Z(I)");
    assert_eq!(wire.query("COPY t TO STDOUT").ready(), "HddcCZ(I)");
    let failures =
        "SELECT sqlstate FROM system.query_log WHERE query = 'COPY t FROM STDIN' AND sqlstate <> '' ORDER BY 1";
    assert_eq!(server.connect().text(failures), "22P02\n57014");
}

#[test]
fn a_running_query_can_be_cancelled() {
    let server = Server::start();
    let mut client = server.connect();
    let token = client.cancel_token();
    std::thread::scope(|scope| {
        let query = scope.spawn(|| client.refusal(ENDLESS));
        while !query.is_finished() {
            token.cancel_query(NoTls).unwrap();
        }
        assert_eq!(query.join().unwrap(), "57014");
    });
}

#[test]
fn a_client_that_vanishes_frees_its_query_and_its_place() {
    let server = Server::start_with(&["--max-connections", "1"]);
    let mut wire = Wire::logged_in(&server);
    wire.query("BEGIN; CREATE TABLE t (n int)").ready();
    wire.query(ENDLESS);
    assert_eq!(login_refusal(&server.config()), SqlState::TOO_MANY_CONNECTIONS);
    drop(wire);
    let mut client = (0..1000).find_map(|_| server.config().connect(NoTls).ok()).unwrap();
    client.run("CREATE TABLE t (n int)");
}

#[test]
fn bad_frames_end_their_connection_alone() {
    let server = Server::start();
    let frames: [(&[u8], _); 3] =
        [(b"Q\x7f\xff\xff\xff", "E(54000)"), (b"?\0\0\0\x04", "E(08P01)"), (b"B\0\0\0\x05x", "E(08P01)")];
    for (frame, refusal) in frames {
        let mut wire = Wire::logged_in(&server);
        wire.0.write_all(frame).unwrap();
        assert_eq!(wire.ready(), refusal);
    }
    assert_eq!(server.connect().number("SELECT 1"), 1);
}

#[test]
fn sigterm_tells_the_clients_and_keeps_the_data() {
    let mut server = Server::start();
    server.connect().run("CREATE TABLE t AS SELECT 7 AS n");
    let (mut idle, mut busy) = (Wire::logged_in(&server), Wire::logged_in(&server));
    busy.query(ENDLESS);
    assert!(Command::new("kill").arg(server.pid().to_string()).status().unwrap().success());
    assert_eq!(idle.ready(), "E(57P01)");
    assert!(busy.ready().ends_with("E(57P01)"));
    server.restart();
    assert_eq!(server.connect().number("SELECT n FROM t"), 7);
}

#[test]
fn tls_with_a_given_certificate() {
    let (folder, made) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let server = Server::start_with(&["--tls-cert", certificate.to_str().unwrap(), "--tls-key", key.to_str().unwrap()]);

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let mut wire = Wire::encrypted(server.port, roots).unwrap();
    assert!(wire.log_in().contains("SCRAM-SHA-256-PLUS"));
    assert_eq!(wire.query("SELECT 1").ready(), "TDCZ(I)");
}

/// The rules of each address are tried on a loopback socket, so that the test listens to no other machine.
#[test]
fn tls_is_required_off_loopback_unless_the_operator_turns_that_off() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let engine = Engine::open(drumlin_engine::Config::new(folder.path())).unwrap();
    for (address, allow_plaintext, is_offered, is_required) in [
        ("127.0.0.1", false, false, false),
        ("::1", false, false, false),
        ("0.0.0.0", false, true, true),
        ("::", false, true, true),
        ("192.0.2.1", false, true, true),
        ("0.0.0.0", true, true, false),
    ] {
        let encryption = Encryption::for_address(address.parse().unwrap(), None, allow_plaintext).unwrap();
        let options =
            Options { encryption, connections_max: DEFAULT_CONNECTIONS_MAX, stall_time_max: DEFAULT_STALL_TIME_MAX };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(drumlin_protocol::serve(listener, engine.clone(), options, std::future::pending()));

        // A refusal must come before the request for a password.
        let reply = Wire::at(port).send("", &[&[0, 3, 0, 0], b"user\0postgres\0\0"]).replies_until('R');
        assert_eq!(reply, if is_required { "E(28000)" } else { "R" }, "{address}");
        let handshake = Wire::encrypted(port, RootCertStore::empty()).map(|mut wire| wire.0.write_all(b"hello"));
        let is_self_signed = handshake.map(|outcome| outcome.unwrap_err().to_string().contains("UnknownIssuer"));
        assert_eq!(is_self_signed, is_offered.then_some(true), "{address}");
    }
}

#[test]
fn a_char_beyond_ascii_survives_its_binary_form() {
    let sql = r#"SELECT 'é'::"char", $1::"char"::text, '\101'::"char""#;
    let row = Server::start().connect().query_one(sql, &[&-61_i8]).unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (-61_i8, r"\303", 65_i8));
}
