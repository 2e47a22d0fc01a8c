//! A real S3 server, SeaweedFS, with one bucket.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::paths::{self, Scratch, unique_name};
use crate::ports;
use crate::process::{Process, run_with_input};
use crate::wait::wait_until;

pub const BUCKET: &str = "lab";

/// For the store and its clients. With these, an AWS SDK looks for no other credentials and uses no proxy.
pub const ENVIRONMENT: &[(&str, &str)] = &[
    ("AWS_ACCESS_KEY_ID", "lab"),
    ("AWS_SECRET_ACCESS_KEY", "lab-secret"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_CONFIG_FILE", "/dev/null"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ("NO_PROXY", "127.0.0.1"),
    ("no_proxy", "127.0.0.1"),
];

/// Dropping it kills the server and deletes its objects.
pub struct ObjectStore {
    address: SocketAddr,
    _process: Process,
    _scratch: Scratch,
}

impl ObjectStore {
    pub fn start() -> Result<Self> {
        let (program, scratch) = (paths::fetch(&["store"])?.join("weed"), Scratch::new()?);
        let weed = |verb: &str| {
            let mut command = Command::new(&program);
            // Left to itself, it grows by GiBs whenever it falls behind.
            command.arg(verb).current_dir(scratch.path("")).envs(ENVIRONMENT.iter().copied()).env("GOMEMLIMIT", "2GiB");
            command
        };
        let mut server = weed("server");
        server.args(["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        server.args(["-s3", "-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=1024"]);
        server.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let mut listen = |part: &str| -> Result<(SocketAddr, u16)> {
            let (http, grpc) = (ports::free_address()?, ports::free_address()?.port());
            server.args([format!("-{part}.port={}", http.port()), format!("-{part}.port.grpc={grpc}")]);
            Ok((http, grpc))
        };
        let ((master, master_grpc), (address, _)) = (listen("master")?, listen("s3")?);
        listen("volume").and_then(|_| listen("filer"))?;

        let mut process = Process::start(&unique_name("store"), &mut server)?;
        wait_until("the object store has its bucket", || {
            process.check_alive()?;
            TcpStream::connect(address)?;
            let script = format!("s3.bucket.create -name {BUCKET}\ns3.bucket.list\n");
            let said =
                run_with_input(weed("shell").arg(format!("-master={master}.{master_grpc}")), &script)?.success()?;
            ensure!(said.contains(&format!("{BUCKET}\tsize")), "its shell says: {said}");
            Ok(())
        })?;
        Ok(Self { address, _process: process, _scratch: scratch })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
