//! A real S3 server, MinIO, with the empty buckets `data` and `results`.

use std::{fs, net::SocketAddr, process::Command};

use futures_util::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use tempfile::TempDir;

use super::{Port, Process, Signal, eventually};

pub const KEY_ID: &str = "test-key-id";
pub const SECRET: &str = "test-secret-key";

/// The settings for a server at `address`. They always have keys, so nothing looks for any.
pub fn bucket_variables(address: SocketAddr) -> [(&'static str, String); 4] {
    [
        ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ("NO_PROXY", "*".into()),
    ]
}

/// The command for a server that keeps everything in `folder`, and calls nobody.
pub fn minio(folder: &std::path::Path, address: SocketAddr) -> Command {
    let drive = folder.join("drive");
    for bucket in ["data", "results"] {
        fs::create_dir_all(drive.join(bucket)).unwrap();
    }
    let mut command = Command::new("minio");
    command.args(["server", "--quiet", "--address", &address.to_string()]).arg(drive);
    command.env("MINIO_ROOT_USER", KEY_ID).env("MINIO_ROOT_PASSWORD", SECRET);
    command.env("MINIO_UPDATE", "off").env("MINIO_BROWSER", "off").env("HOME", folder);
    // Otherwise it sets aside gigabytes of memory, and wants a drive of its own.
    command.env("MINIO_CI_CD", "on");
    command
}

/// On a thread of its own, since the test may have a runtime already.
fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work)).join().unwrap())
}

/// A `path` is `BUCKET/KEY`.
pub struct BucketServer {
    process: Option<Process>,
    port: Port,
    folder: TempDir,
}

impl BucketServer {
    pub fn start() -> Self {
        let (port, folder) = (Port::reserve(), TempDir::with_prefix("cluster-s3-").unwrap());
        let mut server = Self { process: None, port, folder };
        server.resume();
        server
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("the server is stopped").signal(signal);
    }

    pub fn resume(&mut self) {
        self.process = Some(Process::spawn(&mut minio(self.folder.path(), self.port.address())));
        self.port.await_listener();
        let answers = || block_on(self.locate("data/").0.list_with_delimiter(None)).is_ok();
        eventually("the S3 server answers", answers);
    }

    pub fn variables(&self) -> [(&'static str, String); 4] {
        bucket_variables(self.port.address())
    }

    pub fn put(&self, path: &str, contents: impl Into<Vec<u8>>) {
        let (store, key) = self.locate(path);
        block_on(store.put(&key, contents.into().into())).unwrap();
    }

    pub fn get(&self, path: &str) -> Vec<u8> {
        let (store, key) = self.locate(path);
        block_on(async { store.get(&key).await?.bytes().await }).unwrap().into()
    }

    pub fn etag(&self, path: &str) -> String {
        let (store, key) = self.locate(path);
        block_on(store.head(&key)).unwrap().e_tag.unwrap()
    }

    pub fn delete(&self, path: &str) {
        let (store, key) = self.locate(path);
        block_on(store.delete(&key)).unwrap();
    }

    pub fn keys(&self, bucket: &str) -> Vec<String> {
        let (store, _) = self.locate(&format!("{bucket}/"));
        let keys = store.list(None).map_ok(|object| object.location.to_string());
        let mut keys: Vec<String> = block_on(keys.try_collect()).unwrap();
        keys.sort();
        keys
    }

    /// Whether it holds an upload in parts that was neither completed nor given up.
    pub fn has_loose_parts(&self) -> bool {
        let objects = fs::read_dir(self.folder.path().join("drive/.minio.sys/multipart"));
        let mut objects = objects.into_iter().flatten().flatten();
        objects.any(|object| fs::read_dir(object.path()).is_ok_and(|mut all| all.next().is_some()))
    }

    fn locate(&self, path: &str) -> (AmazonS3, Path) {
        cluster_proto::bucket::install_cryptography();
        let (bucket, key) = path.split_once('/').unwrap();
        let builder = AmazonS3Builder::new()
            .with_endpoint(format!("http://{}", self.port.address()))
            .with_allow_http(true)
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(SECRET);
        (builder.with_bucket_name(bucket).build().unwrap(), Path::parse(key).unwrap())
    }
}
