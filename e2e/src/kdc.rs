//! A real Kerberos KDC on loopback, with a keytab for the brokers and one for a user.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::lab::Lab;
use crate::process::{Process, run};
use crate::wait::wait_until;
use crate::{paths, ports};

pub const REALM: &str = "LAB.TEST";

pub struct Kdc {
    /// What a client needs in its environment, to find this KDC and the Kerberos library.
    pub environment: [(&'static str, PathBuf); 3],
    _process: Process,
}

impl Kdc {
    /// The scenario's folder gets `broker.keytab` for `kafka/127.0.0.1`, and `user.keytab`.
    pub fn start(lab: &Lab, user: &str) -> Result<Self> {
        let (root, address, folder) = (paths::fetch(&["kerberos"])?.join(".."), ports::free_address()?, lab.path("")?);
        let (database, stash) = (lab.path("principals")?, lab.path("stash")?);
        let config = format!(
            "[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
             dns_canonicalize_hostname = false\nqualify_shortname = \"\"\nrdns = false\n\
             [realms]\n{REALM} = {{\nkdc = {address}\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n\
             database_name = {}\nkey_stash_file = {}\n}}\n[logging]\ndefault = STDERR\n",
            database.display(),
            stash.display()
        );
        let config = lab.file("krb5.conf", config)?;
        let environment =
            [("KRB5_CONFIG", config.clone()), ("KRB5_KDC_PROFILE", config), ("LD_LIBRARY_PATH", root.join("lib"))];
        let command = |program: &str| {
            let mut command = Command::new(root.join("sbin").join(program));
            command.current_dir(&folder).envs(environment.clone());
            command
        };
        run(command("kdb5_util").args(["create", "-s", "-P", "the-labs-master-key"]))?.success()?;
        for (principal, keytab) in [("kafka/127.0.0.1", "broker.keytab"), (user, "user.keytab")] {
            run(command("kadmin.local").args(["addprinc", "-randkey", principal]))?.success()?;
            run(command("kadmin.local").args(["ktadd", "-k", keytab, principal]))?.success()?;
        }
        let process = Process::start(&paths::unique_name("kdc"), command("krb5kdc").arg("-n"))?;
        wait_until("the KDC listens", || Ok(TcpStream::connect(address)?))?;
        Ok(Self { environment, _process: process })
    }
}
