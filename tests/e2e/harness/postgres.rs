//! A real PostgreSQL, with TLS, a password and one empty database, and pgbouncer before it.

use std::{
    env, fs,
    net::SocketAddr,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use cluster_coordinator::store::Database;
use tempfile::TempDir;

use super::{Port, Process, Signal, comes_true, eventually, text};

pub const DATABASE_PASSWORD: &str = "test-database-password";
/// That password, hashed once. The usual 4,096 times take an unoptimised client a second.
const HASHED_PASSWORD: &str = "SCRAM-SHA-256$1:c2FsdA==$kyWmkCylXPZI23mRE/R1Sym+kTlT2hK2PCyzZA/cZaE=:\
                               HpdNq22evawqM0FAqJGe3PKBkgwDThUHIqObWRYEzGk=";

/// Whether `TEST_STORE=postgres` asks for that store wherever a test does not choose one.
pub fn is_postgres_wanted() -> bool {
    env::var("TEST_STORE").is_ok_and(|store| store == "postgres")
}

/// Its user, `ada`, owns the database `queue` and has no other rights.
pub struct PostgresServer {
    process: Option<Process>,
    port: Port,
    folder: TempDir,
}

impl PostgresServer {
    pub fn start() -> Self {
        let folder = TempDir::with_prefix("cluster-postgres-").unwrap();
        let mut server = Self { process: None, port: Port::reserve(), folder };
        give_to_server(server.folder.path());
        let names = ["localhost", "127.0.0.1"].map(str::to_owned);
        let certified = rcgen::generate_simple_self_signed(names).unwrap();
        server.save("certificate", &certified.cert.pem());
        server.save("key", &certified.signing_key.serialize_pem());
        let options = "-D data -U admin --no-sync --no-locale -E UTF8 --auth-local=trust \
                       --auth-host=scram-sha-256";
        succeed(server.program("initdb").args(options.split_whitespace()));
        server.resume();
        let role = format!("CREATE ROLE ada LOGIN PASSWORD '{HASHED_PASSWORD}'");
        succeed(server.psql("postgres", &role).args(["-c", "CREATE DATABASE queue OWNER ada"]));
        server
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        self.url_at(self.address())
    }

    /// By way of a proxy.
    pub fn url_at(&self, address: SocketAddr) -> String {
        format!("postgres://ada@{address}/queue")
    }

    /// What a client needs beside the URL.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let certificate = self.path("certificate").display().to_string();
        vec![("PGPASSWORD", DATABASE_PASSWORD.to_owned()), ("PGSSLROOTCERT", certificate)]
    }

    /// For a test that opens the store itself.
    pub fn database(&self, url: &str) -> Database {
        let variables = self.variables();
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.clone());
        Database::new(url, variable).unwrap()
    }

    /// Runs as the administrator, in the store's schema, and returns rows as `a|b` lines.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        succeed(self.psql("queue", sql).env("PGOPTIONS", "-c search_path=cluster"))
    }

    /// As if it had crashed.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::QUIT);
            comes_true(|| process.has_exited());
        }
    }

    /// Returns once it answers.
    pub fn resume(&mut self) {
        let mut command = self.program("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.address().port().to_string()]);
        command.arg("-k").arg(self.folder.path());
        command.args(["--ssl=on", "--ssl_cert_file=../certificate", "--ssl_key_file=../key"]);
        self.process = Some(Process::spawn(&mut command));
        let answers = || self.psql("postgres", "SELECT").output().unwrap().status.success();
        eventually("PostgreSQL answers", answers);
    }

    /// Stops for a moment, to copy its files.
    pub fn back_up(&mut self) {
        self.stop();
        succeed(self.program("cp").args(["-a", "data", "backup"]));
        self.resume();
    }

    pub fn restore(&mut self) {
        self.stop();
        fs::remove_dir_all(self.path("data")).unwrap();
        fs::rename(self.path("backup"), self.path("data")).unwrap();
        self.resume();
    }

    /// In transaction mode, and a different connection for each transaction if it can.
    pub fn pooler(&self) -> Pooler {
        let port = Port::reserve();
        let settings = format!(
            "[databases]\nqueue = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n\
             server_login_retry = 1\nauth_type = scram-sha-256\nauth_file = users\n\
             client_tls_sslmode = require\nclient_tls_cert_file = certificate\n\
             client_tls_key_file = key\n",
            self.address().port(),
            port.address().port(),
        );
        self.save("pgbouncer.ini", &settings);
        self.save("users", &format!("\"ada\" \"{DATABASE_PASSWORD}\"\n"));
        let process = Process::spawn(self.program("pgbouncer").arg("pgbouncer.ini"));
        port.await_listener();
        Pooler { _process: process, url: self.url_at(port.address()), _port: port }
    }

    pub fn psql(&self, database: &str, sql: &str) -> Command {
        let mut command = self.program("psql");
        command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-U", "admin", "-d", database, "-c", sql]);
        command.args(["-p", &self.address().port().to_string(), "-h"]).arg(self.folder.path());
        command
    }

    fn program(&self, name: &str) -> Command {
        // Debian keeps the server's programs off an ordinary user's path.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let folders =
            versions.map(|version| version.path().join("bin")).chain(["/usr/sbin".into()]);
        let path = folders.map(|folder| folder.join(name)).filter(|path| path.exists()).max();
        let mut command = Command::new(path.unwrap_or_else(|| name.into()));
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        if let Some([user, group]) = server_account() {
            command.uid(user).gid(group);
        }
        command
    }

    fn save(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600)).unwrap();
        give_to_server(&self.path(name));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Pooler {
    _process: Process,
    _port: Port,
    url: String,
}

impl Pooler {
    pub fn url(&self) -> String {
        self.url.clone()
    }
}

/// The server refuses to run as root.
fn server_account() -> Option<[u32; 2]> {
    let id = |which| succeed(Command::new("id").args([which, "postgres"])).parse().unwrap();
    rustix::process::geteuid().is_root().then(|| ["-u", "-g"].map(id))
}

fn give_to_server(path: &Path) {
    if let Some([user, group]) = server_account() {
        chown(path, Some(user), Some(group)).unwrap();
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", text(&output.stderr));
    text(&output.stdout).trim_end().to_owned()
}
